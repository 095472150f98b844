"""Running a plan's workers, and resuming them."""
