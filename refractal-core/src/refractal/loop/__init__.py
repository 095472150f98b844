"""Playing episodes: one loop, over arrays of lanes, for every engine, policy and effect."""
