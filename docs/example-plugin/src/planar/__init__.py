"""An example Refractal plugin."""
