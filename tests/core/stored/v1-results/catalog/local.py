from pathlib import Path


class Seeker:
    def __init__(self, path, boost=1.0, clip=False):
        self.gain = float(Path(path).read_text()) * boost
        self.most = 0.2 if clip else 1.0

    def act(self, observation, episode):
        puck, goal = observation["states"]
        return [min(self.gain * (goal - puck), self.most), 0.0]


def gap(world, scale):
    return {"gap": scale * abs(world.get_body_pose("puck")[0] - world.get_body_pose("goal")[0])}


def left_of_centre(world, params):
    return world.get_body_pose("puck")[0] <= 0
