"""From paired outcomes to a `Comparison`."""
