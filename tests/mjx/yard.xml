<mujoco model="yard">
  <option timestep="0.005" integrator="implicitfast"/>
  <custom>
    <numeric name="unrelated" data="0 0 0"/>
    <numeric name="max_contact_points" data="2"/>
  </custom>
  <worldbody>
    <light name="lamp" pos="0 0 3" diffuse="0.6 0.6 0.6" castshadow="false"/>
    <camera name="top" pos="0 0 4"/>
    <camera name="side" pos="0 -4 0.5" xyaxes="1 0 0 0 0 1"/>
    <geom name="floor" type="plane" size="3 3 0.1" friction="0.5"/>
    <body name="sled" pos="0 0 0.1">
      <joint name="along" type="slide" axis="1 0 0"/>
      <joint name="up" type="slide" axis="0 0 1"/>
      <geom name="sled" size="0.1" mass="1" friction="0.5" rgba="1 0 0 1"/>
    </body>
    <body name="ball" pos="0 1 0.1">
      <freejoint name="ball"/>
      <geom name="ball" size="0.1" mass="0.5" friction="0.5" rgba="0 1 0 1"/>
    </body>
    <body name="post" pos="0 -1 1">
      <body name="arm" euler="0 0 20">
        <joint name="swing" axis="0 1 0" damping="0.05"/>
        <geom type="capsule" size="0.03" fromto="0 0 0 0.3 0 0" contype="0" conaffinity="0"/>
        <site name="tip" pos="0.3 0 0"/>
      </body>
    </body>
    <body name="marker" mocap="true" pos="1 1 1">
      <geom size="0.05" contype="0" conaffinity="0"/>
      <site name="marker"/>
    </body>
    <body name="wall" pos="0 2.5 0.1">
      <geom size="0.1" friction="0.5"/>
    </body>
  </worldbody>
  <tendon>
    <spatial stiffness="2"><site site="tip"/><site site="marker"/></spatial>
  </tendon>
  <actuator>
    <velocity name="drive" joint="along" kv="40" forcerange="-12 12"/>
    <general name="wave" joint="swing" dyntype="filter" dynprm="0.1"/>
  </actuator>
  <sensor>
    <distance geom1="sled" geom2="ball" cutoff="10"/>
  </sensor>
</mujoco>
