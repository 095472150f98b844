"""Storing and reading episodes."""
