"""Expanding a catalog into episodes and placing them on workers."""
