"""Statistical methods, as pure functions of numbers."""
