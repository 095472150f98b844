"""Core's own effects, backends and bridges. They use only what any plugin may."""
