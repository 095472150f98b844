"""Reading, writing and restoring each kind of thing in a running scene, one lane at a time."""
