"""How large a run must be to answer a question, from a pilot or from an assumed rate."""

import math
from pathlib import Path

import attrs

from refractal import RefractalError, Results
from refractal_stats.comparing.analysis import study
from refractal_stats.comparing.estimation import check_margin
from refractal_stats.episodes import pilot as piloting
from refractal_stats.episodes.loading import opened
from refractal_stats.episodes.pilot import Noise
from refractal_stats.methods import sizing
from refractal_stats.methods.score import ALPHA
from refractal_stats.sizes import Size
from refractal_stats.wording import count, percent

_FEWEST_UNITS = 5
_ENOUGH_UNITS = 30
# Below this, floating point and not the data would set the answer.
_LEAST_DISTANCE = 1e-4


@attrs.frozen(kw_only=True)
class _Basis:
    """`noises` has one for each candidate, and `slots` is a checkpoint's episodes in a unit."""

    noises: list[Noise]
    seeds: int
    slots: float
    units: int | None = None
    episode_sec: float | None = None
    warnings: list[str]


def plan_power(
    pilot: Results | str | Path | None = None,
    *,
    gap: float | None = None,
    margin: float | None = None,
    rate: float | None = None,
    power: float = 0.8,
    seeds: int | None = None,
    candidates: int | None = None,
    episode_sec: float | None = None,
    baseline: str | None = None,
) -> Size:
    """The scenarios, episodes and time that detect a true `gap`, or that pass at `margin`.

    Give either a `pilot`, as for `compare`, or the baseline's assumed `rate`. The options are those
    of `refractal power`. Raises `RefractalError` when the question has no answer.
    """
    gap = _checked_gap(gap, margin)
    if not 0.5 <= power < 1:
        raise RefractalError(f"the power is a fraction from 0.5 to below 1, not {power:g}")
    for name, value in (("seeds", seeds), ("candidates", candidates), ("episode-sec", episode_sec)):
        if value is not None and not 0 < value < math.inf:
            raise RefractalError(f"--{name} must be above 0, not {value:g}")
    if pilot is not None and rate is None:
        with opened(pilot) as results:
            basis = _from_pilot(results, baseline, gap, seeds)
    elif pilot is None and rate is not None:
        if baseline is not None:
            raise RefractalError("--baseline names a checkpoint of a pilot, and there is none")
        basis = _assumed(rate, gap, seeds or 1)
    else:
        raise RefractalError("give either a pilot's results or the baseline's assumed --rate")
    candidates = candidates or len(basis.noises)
    alpha = ALPHA / candidates

    def needed(noise: Noise, variance: float) -> int:
        if margin:
            return math.ceil(sizing.for_margin(margin, gap, variance, power, alpha))
        return math.ceil(sizing.for_gap(abs(gap), variance, noise.repeats, power, alpha))

    noise = max(basis.noises, key=lambda each: needed(each, each.variance))
    scenarios = needed(noise, noise.variance)
    episodes = math.ceil(scenarios * basis.slots) * (candidates + 1)
    episode_sec, ends = episode_sec or basis.episode_sec, noise.interval
    return Size(
        gap=gap,
        margin=margin,
        power=power,
        candidates=candidates,
        seeds=basis.seeds,
        variance=noise.variance,
        pilot_scenarios=basis.units,
        scenarios=scenarios,
        scenarios_interval=(needed(noise, ends[0]), needed(noise, ends[1])) if ends else None,
        episodes=episodes,
        seconds=episodes * episode_sec if episode_sec else None,
        warnings=tuple(basis.warnings),
    )


def _checked_gap(gap: float | None, margin: float | None) -> float:
    check_margin(margin)
    if gap is None and margin is None:
        raise RefractalError("give the --gap to detect, or the --margin to pass")
    gap = gap or 0.0
    if not -1 < gap < 1:
        raise RefractalError(
            f"the gap is a fraction between -1 and 1, not {gap:g}; 5 points is 0.05"
        )
    if margin and gap + margin < _LEAST_DISTANCE:
        raise RefractalError(
            f"no run can pass a true gap of {gap:g} at a margin of {margin:g}; widen the margin"
        )
    if not margin and abs(gap) < _LEAST_DISTANCE:
        raise RefractalError(
            f"no run can detect a gap of {gap:g}; to show that little is lost, give a --margin"
        )
    return gap


def _assumed(rate: float, gap: float, seeds: int) -> _Basis:
    if not 0 <= rate <= 1:
        raise RefractalError(f"the rate is a fraction from 0 to 1, not {rate:g}; 70% is 0.7")
    if not 0 <= (other := round(rate + gap, 12)) <= 1:
        raise RefractalError(
            f"a rate of {rate:g} and a gap of {gap:g} put the candidate at {other:g}; the gap is"
            " candidate minus baseline, so a loss is negative"
        )
    warning = (
        "This assumes one task, and arms that fail independently. Arms that fail on the same"
        " scenarios need fewer; a pilot run shows how many."
    )
    unseen = "Without a pilot, further seeds are assumed to add cost and no evidence."
    return _Basis(
        noises=[Noise(variance=rate * (1 - rate) + other * (1 - other), interval=None, repeats=1)],
        seeds=seeds,
        slots=seeds,
        warnings=[warning, unseen] if seeds > 1 else [warning],
    )


def _from_pilot(results: Results, baseline: str | None, gap: float, seeds: int | None) -> _Basis:
    found = study(results, baseline, None, "overall", "majority")
    comparison, grid = found.comparison, found.grid
    if not comparison.complete:
        raise RefractalError(
            "the pilot is incomplete, and episodes that finish first are not typical; finish it,"
            " or assume a --rate"
        )
    fewest = min(comparison.comparisons, key=lambda each: each.units)
    if fewest.units < _FEWEST_UNITS:
        raise RefractalError(
            f"{fewest.candidate} has pairs on {count(fewest.units, 'scenario')}, and a pilot needs"
            f" {_FEWEST_UNITS} to show its noise; run more, or assume a --rate"
        )
    ran, warnings = piloting.seeds_of(grid), []
    noises = [piloting.noise(grid, e.baseline, e.candidate, seeds) for e in comparison.comparisons]
    if fewest.units < _ENOUGH_UNITS:
        warnings.append(
            f"A pilot of {fewest.units} scenarios gives a rough answer; {_ENOUGH_UNITS} are safer."
        )
    if any(each.variance < 1e-12 for each in noises):
        warnings.append(
            "The pilot's difference was the same on every scenario, so this is the least that"
            " could do. Arms that disagree more need more."
        )
    if ran == 1 and (seeds or 1) > 1:
        warnings.append("The pilot has one seed, so further seeds are assumed to add no evidence.")
    if errors := sum(each.errors for each in comparison.checkpoints):
        warnings.append(
            f"This makes no allowance for errors, and the pilot had {count(errors, 'error')}."
        )
    rate = next(each.rate or 0 for each in comparison.checkpoints if each.id == fewest.baseline)
    if not 0 <= round(rate + gap, 12) <= 1:
        warnings.append(
            f"{fewest.baseline} succeeded {percent(rate)}% of the time, which leaves no room for"
            " that gap. The gap is candidate minus baseline, so a loss is negative."
        )
    return _Basis(
        noises=noises,
        seeds=seeds or ran,
        slots=piloting.slots_per_unit(grid, seeds),
        units=fewest.units,
        episode_sec=piloting.seconds_per_episode(grid),
        warnings=warnings,
    )
