"""`run --until-decided`: the plan's units in rounds, each judged by a stopping rule."""

import logging
import math
from collections import Counter
from collections.abc import Callable

import attrs
import polars as pl

from refractal.errors import RefractalError
from refractal.plan.model import Plan
from refractal.plan.work import scenario_columns
from refractal.plugins import Plugins
from refractal.results.folder import WritableResults
from refractal.results.manifest import Stopping
from refractal.results.rows import SETTLED

log = logging.getLogger(__name__)

RULE = "anytime"
_SMALLEST_ROUND = 10


class Rounds:
    """Units go in the order of their ids. Those are hashes, so the order is a fixed shuffle."""

    def __init__(
        self, plan: Plan, results: WritableResults, margin: float | None, plugins: Plugins
    ) -> None:
        if RULE not in plugins.declared("stopping_rules"):
            raise RefractalError("--until-decided needs the refractal-stats plugin; install it")
        self._rule, self._results = plugins.load("stopping_rules", RULE)(margin=margin), results
        experiment = plan.experiment
        scenarios = Counter(
            columns["unit_id"]
            for task in experiment.tasks
            for _, columns in scenario_columns(experiment, task)
        )
        self._units = sorted(scenarios)
        each = experiment.seeds * len(experiment.checkpoints)
        self._episodes = {unit: count * each for unit, count in scenarios.items()}
        # A round with fewer episodes than lanes would take as long as a full one.
        lanes = sum(max(each.envs for each in worker.assignments) for worker in plan.workers)
        self._least = max(_SMALLEST_ROUND, math.ceil(lanes / experiment.seeds))
        fresh = Stopping(
            rule=RULE,
            options={"margin": margin, "baseline": experiment.checkpoints[0].checkpoint.id},
            planned_units=len(self._units),
        )
        self._record = results.stopping or fresh
        if self._record.options != fresh.options:
            earlier = self._record.options
            option = f"--margin {earlier['margin']}" if earlier["margin"] else "no --margin"
            raise RefractalError(
                f"these results were run until decided against {earlier['baseline']}, with"
                f" {option}; changing the question after a look would void the error rate. Keep"
                " it, or start afresh with -o NEW_FOLDER"
            )

    def run(self, launch: Callable[[str], None]) -> None:
        """`launch` runs every unit up to the one given. A round that it leaves open ends this."""
        record = self._record
        self._results.record_stopping(record)
        while record.decision is None and (done := len(record.units)) < len(self._units):
            units = tuple(self._units[: done + max(self._least, done // 10)])
            if not self._is_complete(units):
                launch(units[-1])
                if not self._is_complete(units):
                    self._explain_errors(units)
                    return
            decision = self._rule.decide(self._results, units)
            record = attrs.evolve(record, units=units, decision=decision)
            self._results.record_stopping(record)

    def _explain_errors(self, units: tuple[str, ...]) -> None:
        blocking = ~SETTLED & (pl.col("unit_id") <= units[-1])
        if count := self._results.episodes([blocking]).to_series().sum():
            log.warning(
                "errors in %d episodes hold up this round, as leaving them out could sway the"
                " decision. If they recur, fix their cause, or run the whole plan without"
                " --until-decided",
                count,
            )

    def _is_complete(self, units: tuple[str, ...]) -> bool:
        counts = SETTLED & (pl.col("unit_id") <= units[-1])
        found = self._results.episodes([counts]).to_series().sum()
        return found == sum(self._episodes[unit] for unit in units)
