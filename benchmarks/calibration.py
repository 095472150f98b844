"""Error rates of the statistics, by seeded simulation: python benchmarks/calibration.py

A scenario's ease is a normal draw on the logit scale that both checkpoints share. With an
interaction, each checkpoint adds a draw of its own. Outcomes go to the code that `compare`,
`power` and `run --until-decided` use. Exits with 1 if a target is missed.
"""

import argparse
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.special import expit

from refractal_stats import plan_power
from refractal_stats.methods import breaking, resampling, score, sequence, sizing
from refractal_stats.methods.score import ALPHA, CRITICAL_Z, DIFFERENCE, RATE, Floats, Sample

MOST_ALARMS, LEAST_COVERAGE, MOST_USED = 0.06, 0.93, 0.35
SHARED, OWN = 1.5, 1.0
SIZES, SEEDS, BASES = (10, 20, 50, 200), (1, 3, 10), (0.5, 0.7, 0.9, 0.97)
FIXED = 500
T = TypeVar("T")
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(81)


class Cell(NamedTuple):
    scenarios: int
    seeds: int
    base: float
    interaction: bool
    gap: float = 0.0


def share_of(flags: ArrayLike) -> float:
    return float(np.asarray(flags).mean())


def mean_rate(centre: float, spread: float) -> float:
    return float(_WEIGHTS @ expit(centre + spread * _NODES) / _WEIGHTS.sum())


@cache
def centre_for(rate: float, spread: float) -> float:
    """The logit at which the mean rate over all scenarios is exactly `rate`."""
    return brentq(lambda centre: mean_rate(centre, spread) - rate, -30, 30)


def generator(*key: float) -> np.random.Generator:
    return np.random.default_rng([round(1000 * (1 + part)) for part in key])


def play(cell: Cell, runs: int, stream: int = 0) -> list[NDArray[np.int64]]:
    """Both arms' successes, a row for each run and a column for each scenario."""
    rng, shape = generator(stream, *cell), (runs, cell.scenarios)
    ease, own = rng.normal(0, SHARED, shape), OWN * cell.interaction
    return [
        rng.binomial(
            cell.seeds,
            expit(centre_for(rate, math.hypot(SHARED, own)) + ease + rng.normal(0, own, shape)),
        )
        for rate in (cell.base, cell.base + cell.gap)
    ]


def differences(cell: Cell, runs: int, stream: int = 0) -> Floats:
    baseline, candidate = play(cell, runs, stream)
    return (candidate - baseline) / cell.seeds


def z_scores(runs: Floats, mean: float, bounds: tuple[float, float]) -> Floats:
    distinct, inverse = np.unique(np.sort(runs), axis=0, return_inverse=True)
    found = np.array([score.z_score(Sample.of(run, bounds), mean) for run in distinct])
    return found[inverse.ravel()]


def gate_misses(cell: Cell, runs: int) -> float:
    """How often the interval excludes the true difference; with no gap, the false alarms."""
    return share_of(np.abs(z_scores(differences(cell, runs), cell.gap, DIFFERENCE)) > CRITICAL_Z)


def lopsided_misses(cell: Cell, runs: int) -> float:
    """The same when seeds change nothing for the baseline, which skews the differences."""
    baseline = play(cell._replace(seeds=1), runs, stream=1)[0]
    values = play(cell, runs)[1] / cell.seeds - baseline
    return share_of(np.abs(z_scores(values, cell.gap, DIFFERENCE)) > CRITICAL_Z)


def rate_misses(cell: Cell, runs: int) -> float:
    rates = play(cell, runs)[0] / cell.seeds
    return share_of(np.abs(z_scores(rates, cell.base, RATE)) > CRITICAL_Z)


def wrong_passes(cell: Cell, runs: int) -> float:
    """How often a candidate that loses exactly the margin passes it."""
    return share_of(z_scores(differences(cell, runs), cell.gap, DIFFERENCE) > CRITICAL_Z)


def bootstrap_misses(cell: Cell, runs: int) -> float:
    ends = np.array([resampling.bootstrap_interval(run) for run in differences(cell, runs)])
    return share_of((ends[:, 0] > cell.gap + 1e-9) | (ends[:, 1] < cell.gap - 1e-9))


def stopping_misses(cell: Cell, runs: int) -> float:
    """How often the confidence sequence ever excludes the truth, looking after every scenario."""
    tests = (sequence.test(run, cell.gap, DIFFERENCE) for run in differences(cell, runs))
    return share_of([p < ALPHA for p, _ in tests])


def peeking_misses(cell: Cell, runs: int) -> float:
    """The same for the fixed-size score test, looking only after each round."""
    values = differences(cell, runs)
    looks = [np.abs(z_scores(values[:, :n], cell.gap, DIFFERENCE)) for n in rounds(cell.scenarios)]
    return share_of(np.max(looks, axis=0) > CRITICAL_Z)


def rounds(scenarios: int) -> NDArray[np.int64]:
    """Where the rounds of `run --until-decided` end."""
    ends = [0]
    while ends[-1] < scenarios:
        ends.append(min(scenarios, ends[-1] + max(10, ends[-1] // 10)))
    return np.array(ends[1:])


def stopping_use(cell: Cell, runs: int) -> tuple[float, float, float]:
    """The mean share of scenarios played, how often it says better, and the fixed test's power."""
    values, ends = differences(cell, runs), rounds(cell.scenarios)
    used, found = [], []
    for run in values:
        better, worse = (sequence.log_wealth(run, 0.0, bound) for bound in DIFFERENCE)
        decided = np.maximum.accumulate(np.maximum(better, worse))[ends - 1] > math.log(2 / ALPHA)
        stop = ends[decided.argmax()] if decided.any() else cell.scenarios
        p, above = sequence.test(run[:stop], 0.0, DIFFERENCE)
        used.append(stop / cell.scenarios)
        found.append(p < ALPHA and above)
    fixed = z_scores(values, 0.0, DIFFERENCE) > CRITICAL_Z
    return float(np.mean(used)), share_of(found), share_of(fixed)


def delivered_power(
    cell: Cell, runs: int, margin: float | None = None, assumed: bool = False
) -> float:
    """Of a run that was sized for 80%, from the true variance or from the assumed rate."""
    variance = differences(cell._replace(scenarios=200_000), 1, stream=1).var()
    size: float
    if assumed:
        size = plan_power(rate=cell.base, gap=cell.gap, margin=margin).scenarios
    elif margin:
        size = sizing.for_margin(margin, cell.gap, variance, 0.8, ALPHA)
    else:
        size = sizing.for_gap(abs(cell.gap), variance, cell.seeds, 0.8, ALPHA)
    values = differences(cell._replace(scenarios=math.ceil(size)), runs)
    z = z_scores(values, -(margin or 0.0), DIFFERENCE)
    return share_of((z if margin else np.sign(cell.gap) * z) > CRITICAL_Z)


def margin_power(cell: Cell, runs: int) -> float:
    return delivered_power(cell, runs, margin=0.05)


def assumed_power(cell: Cell, runs: int) -> float:
    return delivered_power(cell, runs, assumed=True)


def breaking_misses(cell: Cell, runs: int) -> float:
    """Over five levels, the last of which lowers the logit by `gap`."""
    rng, distances = generator(*cell), np.linspace(0, 1, 6)
    own = OWN * cell.interaction
    spread = math.hypot(SHARED, own)
    centres = centre_for(cell.base, spread) - cell.gap * distances
    curve = np.array([[mean_rate(centre, spread) for centre in centres]])
    (truth,) = breaking.crossings(distances, curve)
    missed = 0
    for _ in range(runs):
        ease = rng.normal(0, SHARED, (cell.scenarios, 1)) + rng.normal(0, own, (cell.scenarios, 6))
        units = rng.binomial(cell.seeds, expit(centres + ease)) / cell.seeds
        _, (low, high) = breaking.estimate(distances, units)
        missed += not low <= truth <= high
    return missed / runs


def cells(
    sizes: Sequence[int] = SIZES,
    seeds: Sequence[int] = SEEDS,
    bases: Sequence[float] = BASES,
    gaps: Sequence[float] = (0.0,),
) -> list[Cell]:
    return [Cell(*each) for each in itertools.product(sizes, seeds, bases, (False, True), gaps)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000, help="for a cell; some use a share")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    runs, missed = arguments.runs, []

    def measure(
        function: Callable[[Cell, int], T], chosen: Sequence[Cell], share: int = 1
    ) -> dict[Cell, T]:
        repeats = itertools.repeat(max(1, runs // share))
        return dict(zip(chosen, pool.map(function, chosen, repeats), strict=True))

    def worst(
        title: str,
        function: Callable[[Cell, int], float],
        chosen: Sequence[Cell],
        share: int = 1,
        most: float | None = None,
    ) -> None:
        found = measure(function, chosen, share)
        by_size = {
            size: max(value for cell, value in found.items() if cell.scenarios == size)
            for size in sorted({cell.scenarios for cell in chosen})
        }
        shown = "  ".join(f"n={size}: {value:.1%}" for size, value in by_size.items())
        print(f"{title:<36}{shown}  ({len(chosen)} cells of {runs // share:,} runs)", flush=True)
        if most and max(by_size.values()) > most:
            missed.append(f"{title} at {max(found, key=found.__getitem__)}")

    with ProcessPoolExecutor(arguments.jobs) as pool:
        print("The worst cell at each number of scenarios")
        losses = cells(gaps=(-0.05, -0.1, -0.3))
        worst("Gate: false alarms", gate_misses, cells(), most=MOST_ALARMS)
        lopsided = cells(seeds=(3, 10), bases=(0.5, 0.9, 0.97))
        worst("Gate: one arm ignores its seeds", lopsided_misses, lopsided, most=MOST_ALARMS)
        worst("Gate: interval misses", gate_misses, losses, 2, most=1 - LEAST_COVERAGE)
        worst("Gate: passes at the 5-point margin", wrong_passes, cells(gaps=(-0.05,)), 2)
        worst("Rate: interval misses", rate_misses, cells(), 2)
        few = cells(seeds=(1, 10), bases=(0.5, 0.97), gaps=(-0.05,))
        worst("Bootstrap: interval misses", bootstrap_misses, few, 20)
        worst("Stopping: false alarms", stopping_misses, cells(), 2, most=MOST_ALARMS)
        worst("Stopping: sequence misses", stopping_misses, losses, 5, most=1 - LEAST_COVERAGE)
        worst("Stopping: false alarms, long", stopping_misses, cells((2000,), bases=(0.5,)), 5)
        worst("Score test after every round", peeking_misses, cells((200,), bases=(0.5,)), 10)
        sweeps = cells(seeds=(1, 3), bases=(0.8,), gaps=(4.0, 10.0))
        worst("Breaking level: interval misses", breaking_misses, sweeps, 10)

        print(f"\nStopping against a fixed {FIXED} scenarios, base rate 70%, 3 seeds")
        saving = cells((FIXED,), (3,), (0.7,), gaps=(0.05, 0.1, 0.2))
        for cell, (used, found, fixed) in measure(stopping_use, saving, 5).items():
            print(
                f"gap {cell.gap:.0%}, interaction {cell.interaction}: uses {used:.1%}, finds it"
                f" {found:.1%} of the time (fixed: {fixed:.1%})"
            )
            if cell.gap == 0.1 and used > MOST_USED:
                missed.append(f"Stopping uses {used:.1%} at {cell}")

        print("\nPower delivered when 80% is asked")
        for title, function, chosen in (
            ("Gap", delivered_power, cells((0,), gaps=(-0.05, -0.1, -0.3))),
            ("Margin", margin_power, cells((0,))),
            ("Gap from --rate", assumed_power, cells((0,), (1,), gaps=(-0.05, -0.1, -0.3))),
        ):
            powers = measure(function, chosen, 5).values()
            print(f"{title:<36}{min(powers):.1%} to {max(powers):.1%}  ({len(chosen)} cells)")
    print(*(f"Missed: {each}" for each in missed), sep="\n")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
