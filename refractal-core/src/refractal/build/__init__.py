"""Probing scenes and writing the lock."""
