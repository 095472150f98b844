"""What the adapter steps: a scene with no task, or an Isaac Lab task."""
