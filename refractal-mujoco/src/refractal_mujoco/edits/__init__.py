"""Edits to a compiled model: finding them, making them consistent, and taking them back."""
