"""The built-in backends: where workers run."""
