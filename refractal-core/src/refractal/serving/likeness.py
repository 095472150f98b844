"""Telling whether a server that cannot name its weights is still the same model."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from refractal.api.observation import Floats
from refractal.hashing import digest_text

# Answers that agree so far are taken to be steady; noisy ones are sampled further.
_STEADY_SAMPLES, _SAMPLES = 2, 16
# As shares of the largest action: what another GPU may round otherwise, and a busy one.
_ROUNDING, _BATCH_ROUNDING = 1e-3, 0.02
# The same model is taken for another about twice in so many checks.
_SHUFFLES = 50_000
# What a restart changes.
_PASSING = re.compile(
    r"(^|[._ -])(pid|uuid|host|hostname|port|url|uptime|time|timestamp|date|now|started|session"
    r"|connections?|instance|device|gpu)($|[._ -])",
    re.IGNORECASE,
)


@attrs.frozen(kw_only=True)
class Likeness:
    """`probes` are packed observations, and each row of `answers` is the server's to all of them.

    `metadata` has a digest of each thing that it says of itself.
    """

    metadata: dict[str, str]
    probes: tuple[bytes, ...] = attrs.field(repr=False)
    answers: tuple[tuple[float, ...], ...]


def digests_of(metadata: Any, name: str = "") -> dict[str, str]:
    """Not the values, since a server may mention paths or keys."""
    if isinstance(metadata, Mapping):
        parts = (digests_of(value, f"{name}.{key}".lstrip(".")) for key, value in metadata.items())
        return {key: digest for part in parts for key, digest in part.items()}
    plain = metadata.tolist() if isinstance(metadata, np.ndarray) else metadata
    return {} if _PASSING.search(name) else {name: digest_text(ascii(plain))}


def joined(answers: Sequence[Any]) -> Floats:
    """The first and last action of each chunk."""
    ends = [np.atleast_2d(np.asarray(each, float))[[0, -1]].ravel() for each in answers]
    finite: Floats = np.clip(np.nan_to_num(np.concatenate(ends)), -1e100, 1e100)
    return finite


def sample(first: Floats, ask: Callable[[], Floats]) -> Floats:
    answers = np.array([first, *(ask() for _ in range(_STEADY_SAMPLES - 1))])
    more = () if _is_steady(answers) else range(_SAMPLES - _STEADY_SAMPLES)
    return np.array([*answers, *(ask() for _ in more)])


def _is_steady(answers: Floats) -> bool:
    return bool(np.ptp(answers, axis=0).max() <= _ROUNDING * abs(answers).max())


def answers_alike(known: Floats, ask: Callable[[], Floats], is_suspect: bool) -> bool:
    """One answer within the noise will do, unless the server `is_suspect` of having restarted."""
    if (first := ask()).shape != known.shape[1:]:
        return False
    mean, scale, is_steady = known.mean(axis=0), abs(known).max(), _is_steady(known)
    allowed = _ROUNDING * scale + (0 if is_suspect else 4 * known.std(axis=0))
    if (is_steady or not is_suspect) and (abs(first - mean) <= allowed).all():
        return True
    now = np.array([first, *(ask() for _ in range(_SAMPLES - 1))])
    gap = abs(now.mean(axis=0) - mean).max()
    if is_steady:
        wobble = min(3 * now.std(axis=0).max(), _BATCH_ROUNDING * scale)
        return bool(gap <= wobble or (abs(now - mean) <= allowed).all(axis=1).any())
    return bool(gap <= _ROUNDING * scale) or _shuffles_as_far_apart(known, now) > 1


def _shuffles_as_far_apart(known: Floats, now: Floats) -> int:
    """A permutation test, which holds for noise of any shape."""
    both = np.concatenate([known, now])
    both = (both - both.mean(axis=0)) / np.maximum(both.std(axis=0), 1e-12 * abs(both).max())
    products = both @ both.T
    sides = (np.arange(len(both)) < len(known)).astype(float)
    shuffled = np.random.default_rng(0).permuted(np.tile(sides, (_SHUFFLES, 1)), axis=1)
    apart = ((shuffled @ products) * shuffled).sum(axis=1)
    return int((apart >= sides @ products @ sides * (1 - 1e-9)).sum())
