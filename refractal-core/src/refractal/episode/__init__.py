"""The adapter and policy protocols, and the one loop that runs episodes."""
