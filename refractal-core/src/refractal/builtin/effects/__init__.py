"""The built-in effects. A catalog names them by `type`."""
