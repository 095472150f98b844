"""`run --until-decided`: the plan's units in rounds, each judged by a stopping rule."""

import logging
import math
from collections.abc import Callable

import attrs

from refractal.errors import RefractalError
from refractal.plan.work import Choice, Work
from refractal.results.manifest import Stopping
from refractal.results.rows import SETTLED
from refractal.results.status import rows_of, status_of
from refractal.run.preparing import Run

log = logging.getLogger(__name__)

RULE = "anytime"
_SMALLEST_ROUND = 10


class UntilDecided:
    """Units go in the order of their ids. Those are hashes, so the order is a fixed shuffle."""

    def __init__(self, run: Run, margin: float | None) -> None:
        if RULE not in run.plugins.declared("stopping_rules"):
            raise RefractalError("--until-decided needs the refractal-stats plugin; install it")
        self._rule = run.plugins.load("stopping_rules", RULE)(margin=margin)
        self._work, self._results, self._episodes = run.work, run.results, run.work.units()
        # A round with fewer episodes than lanes would take as long as a full one.
        lanes = sum(max(each.envs for each in worker.assignments) for worker in run.work.workers)
        self._least = max(_SMALLEST_ROUND, math.ceil(lanes / run.plan.experiment.seeds))
        options = {"margin": margin, "baseline": run.work.checkpoints[0]}
        self._fresh = Stopping(rule=RULE, options=options, planned_units=len(self._episodes))
        if (earlier := (run.results.stopping or self._fresh).options) != options:
            option = f"--margin {earlier['margin']}" if earlier["margin"] else "no --margin"
            raise RefractalError(
                f"these results were run until decided against {earlier['baseline']}, with"
                f" {option}; changing the question after a look would void the error rate. Keep"
                " it, or start afresh with -o NEW_FOLDER"
            )

    def run(self, play: Callable[[Work], None]) -> None:
        """`play` runs what is left of a round. One that it leaves open ends this."""
        results, order = self._results, sorted(self._episodes)
        if not ((record := results.stopping) or status_of(results).total.left):
            log.info("The whole plan has been run, so there is nothing to stop early.")
            play(self._work)
            return
        results.record_stopping(record := record or self._fresh)
        while record.decision is None and (done := len(record.units)) < len(order):
            units = tuple(order[: done + max(self._least, done // 10)])
            play(work := self._work.only(Choice(last_unit=units[-1])))
            if not self._is_complete(work, sum(self._episodes[unit] for unit in units)):
                return
            record = attrs.evolve(record, units=units, decision=self._rule.decide(results, units))
            results.record_stopping(record)

    def _is_complete(self, work: Work, planned: int) -> bool:
        own = rows_of(work)
        counted = self._results.episodes([SETTLED & own, (~SETTLED & own).alias("errors")])
        settled, errors = counted.sum().row(0)
        if errors:
            log.warning(
                "errors in %d episodes hold up this round, as leaving them out could sway the"
                " decision. If they recur, fix their cause, or run the whole plan without"
                " --until-decided",
                errors,
            )
        return bool(settled == planned)
