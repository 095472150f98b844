"""`refractal serve`: hosting one of a plan's checkpoints."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from refractal.catalog.modules import importing_from
from refractal.episode.policy import Hosted
from refractal.plan.model import Plan
from refractal.run.archive import open_plan
from refractal.run.hosting import choose_checkpoint, refuse_changed_policy
from refractal.serving.address import api_key
from refractal.serving.loading import load_checkpoint
from refractal.serving.server import Listening, listen, serve_policy


def serve_checkpoint(
    plan: Plan | str | Path,
    checkpoint: str,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    tls_cert: str | Path | None = None,
    tls_key: str | Path | None = None,
    max_batch: int = 256,
    max_message_mb: int = 64,
    on_ready: Callable[[str], None] | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Serve until `stop` is set. `on_ready` gets the URL once the checkpoint has loaded.

    `token` defaults to the API key in the environment. Port 0 takes a free one.
    """
    plan = plan if isinstance(plan, Plan) else open_plan(plan, weights_of=checkpoint.__eq__)
    planned = choose_checkpoint(plan, checkpoint)
    refuse_changed_policy(plan, planned)
    options = Listening(
        host=host,
        port=port,
        token=token or api_key(checkpoint),
        certificate=tls_cert,
        certificate_key=tls_key,
        max_batch=max_batch,
        max_message_mb=max_message_mb,
    )
    listener = listen(options)
    with listener[0], importing_from(plan.root), ExitStack() as stack:
        policy = load_checkpoint(planned, plan.root)
        if isinstance(policy, Hosted):
            stack.callback(policy.close)
        stopped = stop.is_set if stop else bool
        serve_policy(policy, planned, options, listener, on_ready or (lambda url: None), stopped)
