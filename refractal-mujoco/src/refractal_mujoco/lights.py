"""A light's brightness. The renderer ignores `light_intensity`, so it is that of its colours."""

from typing import Any

import numpy as np

from refractal import RefractalError
from refractal_mujoco.names import label

_COLOURS = ("light_diffuse", "light_specular", "light_ambient")


def intensity_of(model: Any, light: int) -> float:
    """0 for a light that is off."""
    colours = np.array([getattr(model, field)[light] for field in _COLOURS], float)
    return float(np.abs(colours).sum() / 3) if model.light_active[light] else 0.0


def scale_light(model: Any, light: int, factor: float) -> None:
    if factor < 0:
        raise RefractalError(f"an intensity must be 0 or more, not {factor}")
    if not intensity_of(model, light):
        raise RefractalError(f"light {label(model, 'light', light)} is off or black in the model")
    for field in _COLOURS:
        getattr(model, field)[light] *= factor
