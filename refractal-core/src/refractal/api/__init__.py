"""What plugin authors implement, and what they are given. The docstrings are the reference."""
