<mujoco model="cube_bowl">
  <!-- With 10 substeps, a policy acts 20 times a second. The elliptic cone and impratio keep a
       held cube from creeping, so it slips only when the grip is too weak. -->
  <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <statistic center="0 0 0.1" extent="0.6"/>
  <visual>
    <headlight ambient="0.3 0.3 0.3" diffuse="0.25 0.25 0.25" specular="0 0 0"/>
    <quality shadowsize="2048"/>
  </visual>

  <!-- MuJoCo ignores this. On MJX it saves solving for all 116 contacts that could occur. -->
  <custom><numeric name="max_contact_points" data="35"/></custom>

  <default>
    <geom solref="0.01 1"/>
    <default class="drawn">
      <geom contype="0" conaffinity="0" mass="0" rgba="0.3 0.33 0.38 1"/>
    </default>
    <default class="finger">
      <!-- Fingers meet the table, the cube and the bowl, but not each other. -->
      <geom type="box" size="0.012 0.004 0.028" pos="0 0 0.016" mass="0.05" conaffinity="0"
            rgba="0.85 0.86 0.88 1"/>
      <joint type="slide" range="0 0.04" ref="0.04" armature="0.2"/>
    </default>
    <default class="wall">
      <geom type="box" size="0.003 0.027 0.02" pos="0.054 0 0.02" euler="0 20 0"
            rgba="0.2 0.48 0.78 1"/>
    </default>
  </default>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.93 0.95 0.98" rgb2="0.75 0.8 0.88"
             width="16" height="16"/>
  </asset>

  <worldbody>
    <light name="lamp" pos="0.3 -0.4 1" dir="-0.3 0.4 -1" diffuse="0.55 0.55 0.55"/>
    <camera name="front" pos="0.46 -0.2 0.32" xyaxes="0.45 0.89 0 -0.41 0.21 0.89" fovy="42"/>
    <geom name="table" type="plane" size="0.6 0.6 0.05" rgba="0.82 0.74 0.62 1"/>

    <!-- The hand's origin is the point between its fingertips, and its joints read as that
         point's position in the world. -->
    <body name="hand" pos="0 0 0.12" gravcomp="1">
      <inertial pos="0 0 0.06" mass="2" diaginertia="0.002 0.002 0.002"/>
      <joint name="hand_x" type="slide" axis="1 0 0"/>
      <joint name="hand_y" type="slide" axis="0 1 0"/>
      <joint name="hand_z" type="slide" axis="0 0 1" ref="0.12"/>
      <geom class="drawn" type="box" size="0.018 0.052 0.01" pos="0 0 0.054"/>
      <geom class="drawn" type="capsule" size="0.014" fromto="0 0 0.065 0 0 0.5"/>
      <body name="left_finger" pos="0 0.044 0" gravcomp="1">
        <joint name="left_finger" class="finger" axis="0 1 0"/>
        <geom name="left_finger" class="finger"/>
      </body>
      <body name="right_finger" pos="0 -0.044 0" gravcomp="1">
        <joint name="right_finger" class="finger" axis="0 -1 0"/>
        <geom name="right_finger" class="finger"/>
      </body>
    </body>

    <body name="cube" pos="0 -0.08 0.02">
      <freejoint name="cube"/>
      <!-- Its priority makes the cube's friction the one that its contacts use. -->
      <geom name="cube" type="box" size="0.02 0.02 0.02" mass="0.12" friction="0.8" priority="1"
            rgba="0.88 0.3 0.2 1"/>
    </body>

    <body name="bowl" pos="0 0.14 0">
      <geom class="drawn" type="cylinder" size="0.05 0.0005" rgba="0.16 0.4 0.68 1"/>
      <frame euler="0 0 0"><geom class="wall"/></frame>
      <frame euler="0 0 45"><geom class="wall"/></frame>
      <frame euler="0 0 90"><geom class="wall"/></frame>
      <frame euler="0 0 135"><geom class="wall"/></frame>
      <frame euler="0 0 180"><geom class="wall"/></frame>
      <frame euler="0 0 225"><geom class="wall"/></frame>
      <frame euler="0 0 270"><geom class="wall"/></frame>
      <frame euler="0 0 315"><geom class="wall"/></frame>
    </body>
  </worldbody>

  <equality>
    <joint joint1="right_finger" joint2="left_finger" solref="0.01 1"/>
  </equality>

  <!-- An action is the hand's velocity in m/s, then half the gap between the fingers in m. -->
  <actuator>
    <velocity name="move_x" joint="hand_x" kv="120" ctrlrange="-2 2" forcerange="-80 80"/>
    <velocity name="move_y" joint="hand_y" kv="120" ctrlrange="-2 2" forcerange="-80 80"/>
    <velocity name="move_z" joint="hand_z" kv="120" ctrlrange="-2 2" forcerange="-20 80"/>
    <!-- The two fingers share this force limit, which is the strength of the grip. -->
    <position name="grip" joint="left_finger" kp="800" kv="30" ctrlrange="0 0.04"
              forcerange="-12 12"/>
  </actuator>
</mujoco>
