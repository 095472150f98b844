"""Whether the earlier episodes still stand: their files unchanged, and their servers the same."""

import logging
import time
from collections.abc import Mapping
from contextlib import closing

import attrs

from refractal.catalog.modules import catalog_path
from refractal.errors import Halted, RefractalError
from refractal.isolation.files import ABSENT
from refractal.isolation.loaded import ANSWERS, Loaded
from refractal.plugins import Plugins
from refractal.results.archive import manifest_of
from refractal.results.conditions import CONDITIONS, SERVERS, read_likenesses, record_likenesses
from refractal.results.folder import EPISODES, WritableResults, parts_in
from refractal.results.ledger import (
    FOLDER,
    Ledger,
    changed_on_disk,
    changed_since,
    listed,
    played_by,
)
from refractal.results.manifest import MANIFEST, PLAN, STOPPING
from refractal.run.request import Request
from refractal.run.reuse import Reused
from refractal.serving.dialing import Unreachable
from refractal.worker.process import Host, choose_checkpoint
from refractal.worker.settings import Findings

log = logging.getLogger(__name__)

EARLIER = "earlier"
_REPORT = "report.html"
Changed = Mapping[str, set[str]]


class Resumption:
    """`stale` has the changed files by the hash of their scene, task or checkpoint.

    A run of only some workers refuses stale episodes, as the other workers may be at work.
    """

    def __init__(self, request: Request, is_part: bool, is_remote: bool) -> None:
        self._request, self._is_part, self._is_remote = request, is_part, is_remote
        self._plan, self._store = plan, store = request.plan, request.store
        self._results = WritableResults(store, manifest_of(plan))
        self._ledger, self._elsewhere = Ledger(store), request.settings.elsewhere(plan)
        self.stale = changed_on_disk(self._ledger.read(), plan.root, self._elsewhere, is_remote)
        self._refuse_if_part(self.stale)
        # A server that has played nothing yet may still be replaced.
        served = request.settings.servers.keys() if self._results.has_attempts() else ()
        self.likenesses = read_likenesses(store, plan, served)

    def ask_servers(self, reused: Reused | None, plugins: Plugins) -> None:
        """With nothing left to play, so that an old verdict never stands for a new model."""
        settings = self._request.settings
        patience = attrs.evolve(settings.patience, server_sec=0)
        found = Findings(likenesses=self.likenesses)
        host = Host(self._plan, plugins, attrs.evolve(settings, patience=patience, found=found))
        earlier = self._ledger.read() | (reused.loaded if reused else Loaded())
        with closing(host):
            for name in settings.servers:
                try:
                    host.client(choose_checkpoint(self._plan, name), action_size=0)
                except Unreachable:
                    log.info("The server of %s is down, and its earlier episodes stand.", name)
                except Halted as halt:
                    raise RefractalError(str(halt)) from halt
            self.stale |= self._changed(earlier, host.loaded())

    def _changed(self, earlier: Loaded, now: Loaded) -> dict[str, set[str]]:
        """A server may not have opened a file yet, and then this machine's copy has to tell."""
        told = {each[:2] for each in now.read}
        untold = frozenset(
            each for each in earlier.of(self._elsewhere).read if each[:2] not in told
        )
        root, rest = self._plan.root, attrs.evolve(earlier | now, read=untold)
        return changed_on_disk(rest, root, (), is_remote=True) | changed_since(earlier, now)

    def take_over(self, reused: Reused) -> None:
        self._ledger.add(reused.loaded)
        record_likenesses(self._store, self._plan, reused.likenesses)
        self._results.publish("reused", reused.rows)
        log.info("Reused %s episodes.", f"{len(reused.rows):,}")

    def note(self, found: Findings) -> bool:
        """Record what the preflight found. True if that has made episodes stale."""
        self.set_aside(changed := self._changed(self._ledger.read(), found.loaded))
        self._ledger.add(found.loaded)
        record_likenesses(self._store, self._plan, found.likenesses)
        return bool(changed)

    def unrecognised(self, found: Findings) -> list[str]:
        """The checkpoints that are known neither by their weights nor by their answers."""
        answered = {owner for owner, name, _ in found.loaded.read if name.startswith(ANSWERS)}
        return [
            each.checkpoint.id
            for each in self._plan.experiment.checkpoints
            if not (each.weights or each.hash in answered or each.checkpoint.id in self.likenesses)
        ]

    def conclude(self) -> None:
        """Workers check each other's files too, but two may publish at the same moment."""
        loaded, root = self._ledger.read(), self._plan.root
        names, cause = set(loaded.conflicts(self._elsewhere)), "changed during the run; run again"
        if self._is_remote and not names:
            absent = {name for _, name, digest in loaded.counting() if digest == ABSENT}
            inside = {name for name in absent if not name.startswith(("/", "~"))}
            names = {name for name in inside if catalog_path(root, name).is_file()}
            cause = "did not travel to the workers, which looked for it; add it to a scene's assets"
        if names and not self._is_part:
            self.set_aside({owner: names for owner, name, _ in loaded.read if name in names})
            raise RefractalError(f"{listed(names)} {cause}")

    def _described(self, changed: Changed) -> str:
        experiment = self._plan.experiment
        labels = {each.hash: f"checkpoint {each.checkpoint.id}" for each in experiment.checkpoints}
        labels |= {each.hash: f"scene {name}" for name, each in experiment.scenes.items()}
        labels |= {experiment.task_hash(name): f"task {name}" for name in experiment.tasks}
        owners = " and ".join(label for owner, label in labels.items() if owner in changed)
        names = {
            name.partition(" to ")[0] if name.startswith(ANSWERS) else name
            for name in set().union(*changed.values())
        }
        return f"Since {owners} played, {listed(names)} changed"

    def _refuse_if_part(self, changed: Changed) -> None:
        if changed and self._is_part:
            raise RefractalError(
                f"{self._described(changed)}. Run the whole plan to play those episodes again,"
                " or start afresh with -o NEW_FOLDER"
            )

    def set_aside(self, changed: Changed) -> None:
        """The results as they were stay whole in a folder of their own.

        The ledger changes last, so that a run which is killed midway does all this again.
        """
        if not changed:
            return
        self._refuse_if_part(changed)
        store, results, earlier = self._store, self._results, self._ledger.read()
        if results.episodes([played_by(changed)]).to_series().any():
            parts = parts_in(store)
            kept = results.with_actions(~played_by(changed)).collect()
            copy = store / EARLIER / f"{len((store / EARLIER).folders()) + 1}-{time.strftime('%F')}"
            records = [*store.names(FOLDER), *store.names(SERVERS), CONDITIONS, PLAN, MANIFEST]
            for name in (*parts, EPISODES, STOPPING, _REPORT, *records):
                if store.size(name) is not None:
                    copy.write(name, store.fetch([name])[0])
            results.publish("kept", kept)
            for name in (_REPORT, STOPPING, EPISODES, *parts):
                store.remove(name)
            log.info(
                "%s, so those episodes are played again. The earlier results are in %s",
                self._described(changed),
                copy,
            )
        self._ledger.replace(earlier.of({each[0] for each in earlier.read} - changed.keys()))
