"""Policies in other processes: clients of the wire protocols, and `refractal serve`."""
