"""Isaac Lab for Refractal. It is used through the catalog, and has no public names."""
