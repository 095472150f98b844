"""What `run` and `render` are asked to do, checked against the plan."""

import logging
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from refractal.build.fingerprints import verify_weights
from refractal.errors import RefractalError
from refractal.loop.opening import check_subclasses
from refractal.plan.model import Plan, Worker
from refractal.plan.planfile import refuse_changed_files
from refractal.plugins import Plugins
from refractal.results.archive import grouping_of, open_plan, refuse_files_left_behind
from refractal.results.folder import WritableResults, open_store, read_manifest
from refractal.results.store import Directory, Store
from refractal.run.deployment import Deployment
from refractal.run.servers import named_servers
from refractal.serving.address import KEY_VARIABLE
from refractal.serving.dialing import Patience
from refractal.worker.process import choose_workers
from refractal.worker.settings import Settings

log = logging.getLogger(__name__)


@attrs.frozen(kw_only=True)
class Request:
    plan: Plan
    store: Store
    workers: tuple[Worker, ...]
    jobs: int | None
    settings: Settings
    server_patience: float | None
    allow_changes: bool

    def is_loaded(self, checkpoint: str) -> bool:
        """Whether Refractal loads this checkpoint itself, in a worker or a server."""
        return checkpoint not in self.settings.servers

    def verify_weights(self, *, of_loaded: bool) -> None:
        """Those that are on this machine. Whoever loads weights verifies them anyway."""
        for each in self.plan.experiment.checkpoints:
            if of_loaded or not self.is_loaded(each.checkpoint.id):
                verify_weights(self.plan.root, each.checkpoint, each.weights, missing_ok=True)

    def deployment(self, images: Mapping[str, str], stop: threading.Event) -> Deployment:
        refuse_files_left_behind(self.plan, self.is_loaded)
        settings, usual = self.settings, Settings()
        for name in (name for name, served in settings.servers.items() if "?" in served.url):
            raise RefractalError(
                f"the URL of {name} has a query, which may be a secret and would stand in every"
                f" worker's command; give a key in {KEY_VARIABLE}"
            )
        options: list[tuple[str, str | None]] = [
            *(("server", f"{name}={served.url}") for name, served in settings.servers.items()),
            *(("provider", f"{scene}={target}") for scene, target in settings.providers.items()),
        ]
        for name, seconds, default in (
            ("request-timeout", settings.patience.request_sec, usual.patience.request_sec),
            ("server-patience", self.server_patience, None),
            ("hang-timeout", settings.hang_sec, usual.hang_sec),
        ):
            options += [(name, f"{seconds:g}")] if seconds != default else []
        options += [("no-actions", None)] * (not settings.keep_actions)
        options += [("allow-changes", None)] * self.allow_changes
        return Deployment(
            plan=self.plan,
            location=str(self.store),
            workers=self.workers,
            servers=tuple(each for each in self.plan.servers if self.is_loaded(each.checkpoint)),
            served_elsewhere=tuple(settings.servers),
            jobs=self.jobs,
            stop=stop,
            images=images,
            options=options,
        )


def make_request(
    plan: Plan | str | Path,
    results: str | Path | None,
    plugins: Plugins,
    reads_results: bool,
    /,
    *,
    catalog: str | Path | None = None,
    jobs: int | None = None,
    workers: Sequence[str] = (),
    servers: Mapping[str, str] | None = None,
    providers: Mapping[str, str] | None = None,
    device: str | None = None,
    request_timeout: float = 120.0,
    server_patience: float | None = None,
    hang_timeout: float = 600.0,
    keep_actions: bool = True,
    allow_changes: bool = False,
) -> Request:
    urls, subclasses = servers or {}, dict(providers or {})
    if not isinstance(plan, Plan):
        plan = open_plan(plan, catalog, weights_of=lambda checkpoint: checkpoint not in urls)
    chosen = choose_workers(plan, workers)
    check_subclasses((each.scene for each in plan.experiment.scenes.values()), subclasses)
    refuse_changed_files(plan)
    root = open_store(plan.results_uri, plan.root) if results is None else open_store(results)
    if isinstance(root, Directory) and root.root.is_file():
        raise RefractalError(f"{root}: a file, where a folder for the results is wanted")
    store = root if root.name == plan.plan_id else root / plan.plan_id
    return Request(
        plan=_grouped_as_before(plan, store) if reads_results else plan,
        store=store,
        workers=chosen,
        jobs=jobs,
        settings=Settings(
            servers=named_servers(plan, urls, plugins),
            providers=subclasses,
            patience=Patience(request_sec=request_timeout, server_sec=server_patience or 60.0),
            hang_sec=hang_timeout,
            keep_actions=keep_actions,
            device=device,
        ),
        server_patience=server_patience,
        allow_changes=allow_changes,
    )


def _grouped_as_before(plan: Plan, store: Store) -> Plan:
    """Renaming or regrouping sets keeps the plan's id, and rows of two groupings must not mix."""
    manifest = read_manifest(store)  # also refuses results in a newer format
    if not manifest or manifest.grouping == grouping_of(plan):
        return plan
    results = WritableResults(store, manifest)
    if not (results.has_attempts() and (earlier := results.plan)):
        return plan
    sets = earlier.experiment.scenario_sets
    log.warning(
        "these results keep the scenario sets that they began with (%s); for the new ones, run"
        " with -o NEW_FOLDER --reuse %s",
        ", ".join(each.definition.id for each in sets),
        store,
    )
    return attrs.evolve(plan, experiment=attrs.evolve(plan.experiment, scenario_sets=sets))
