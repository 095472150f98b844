"""Refractal plugin."""
