"""The servers of one run: those that the user names, and those that are started for it."""

import logging
import os
import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from refractal.errors import RefractalError
from refractal.plan.model import Plan, Server
from refractal.plugins import Plugins
from refractal.run.processes import Child, stop_all
from refractal.serving.address import api_key, parse_address
from refractal.worker.process import choose_checkpoint
from refractal.worker.settings import Served, Settings

log = logging.getLogger(__name__)

_RESTARTS = 5


def named_servers(plan: Plan, urls: Mapping[str, str], plugins: Plugins) -> dict[str, Served]:
    owners: dict[object, str] = {}
    for name, url in urls.items():
        choose_checkpoint(plan, name)
        try:
            address = parse_address(url)
            plugins.require("protocols", address.protocol)
        except RefractalError as error:
            raise RefractalError(f"the server of {name}: {error}") from error
        if (other := owners.setdefault(address.place, name)) != name:
            raise RefractalError(
                f"{other} and {name} are both given {address}, so one model would be compared with"
                " itself; serve each on its own port"
            )
        if api_key(name) and not (address.secure or address.is_local):
            log.warning("the API key goes to %s unencrypted; use wss:// if you can", address)
    return {name: Served(url=url, key=api_key(name)) for name, url in urls.items()}


class _OwnServer:
    def __init__(self, server: Server, plan_path: Path) -> None:
        self._server, self._plan_path = server, plan_path
        # Other users of this machine can reach loopback too.
        self._token = secrets.token_urlsafe()
        self._port, self._restarts = 0, 0
        self.child = self._start()

    def _start(self) -> Child:
        return Child(
            "serve",
            self._plan_path,
            Settings(),
            env=_only_device(self._server.device),
            checkpoint=self._server.checkpoint,
            port=self._port,
            token=self._token,
            max_message_mb=4096,  # a whole batch of images is one message, from our own workers
        )

    def wait_until_ready(self, stop: threading.Event) -> Served:
        while "ready" not in self.child.news and not stop.wait(0.02):
            if self.child.has_ended(may_hang=False):
                name = self._server.checkpoint
                raise RefractalError(f"the server of {name} {self.child.death} while loading it")
        url = self.child.news.get("ready", "ws://127.0.0.1")
        self._port = parse_address(url).port
        return Served(url=url, key=self._token, is_own=True)

    def revive(self) -> None:
        if self._restarts < _RESTARTS and self.child.has_ended(may_hang=False):
            death = self.child.death or "was stopped"
            log.warning("the server of %s %s; starting it again", self._server.checkpoint, death)
            self._restarts += 1
            self.child = self._start()


def _only_device(device: str) -> dict[str, str]:
    """So that the planned GPU is the one that a policy gets by asking for `cuda`."""
    kind, _, number = device.partition(":")
    if kind != "cuda" or not number.isdecimal():
        return {}
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return {"CUDA_VISIBLE_DEVICES": number}
    return {"CUDA_VISIBLE_DEVICES": "".join(visible.split(",")[int(number) :][:1])}


@contextmanager
def own_servers(
    plan: Plan, plan_path: Path, named: Mapping[str, Served], stop: threading.Event
) -> Iterator[dict[str, Served]]:
    """Serve each checkpoint that reserves VRAM and is not served already."""
    servers: dict[str, _OwnServer] = {}
    finished = threading.Event()

    def keep_alive() -> None:
        try:
            while not finished.wait(0.1):
                for server in servers.values():
                    server.revive()
        except RefractalError as error:
            log.warning("%s", error)
            stop.set()

    with ExitStack() as stack:
        stack.callback(lambda: stop_all(server.child for server in servers.values()))
        for each in plan.servers:
            if each.checkpoint not in named:
                servers[each.checkpoint] = _OwnServer(each, plan_path)
        served = {name: server.wait_until_ready(stop) for name, server in servers.items()}
        keeper = threading.Thread(target=keep_alive, daemon=True)
        keeper.start()
        stack.callback(keeper.join)
        stack.callback(finished.set)
        yield served
