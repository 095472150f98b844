"""Servers on loopback for the toy catalog: ours, vla-eval's, a double of openpi's, and a relay."""

import os
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from anyio.from_thread import start_blocking_portal
from vla_eval.model_servers.predict import PredictModelServer
from vla_eval.model_servers.serve import serve_async
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect
from websockets.sync.server import serve

import refractal

# What shows that two episodes went alike, whoever chose their actions.
OUTCOME = ("episode_id", "success", "steps", "start_digest", "final_digest")


def outcomes(rows):
    return rows.select(OUTCOME).rows()


def openpi_client(module):
    """Its pins conflict with ours, so it is installed by hand: `pip install --no-deps`."""
    name = f"openpi_client.{module}"
    return __import__(name, fromlist=["_"]) if os.environ.get("CI") else pytest.importorskip(name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Served:
    """`refractal serve` in a process of its own."""

    def __init__(self, toy, checkpoint, *options, env=()):
        refractal.save_plan(toy.plan(), path := toy.root.parent / f"{checkpoint}-plan.json")
        self._command = [sys.executable, "-m", "refractal", "serve", path, checkpoint, *options]
        self._env = {**os.environ, **dict(env)}
        self.start(0)

    def start(self, port):
        command = [*map(str, self._command), "--port", str(port)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=self._env)
        with self.process.stdout as lines:
            self.url = lines.readline().split()[-1]
        self.port = int(self.url.rpartition(":")[2])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def calm_speed(states, last=0.0):
    """What the toy's `Seeker` does with a gain of 0.7 and no noise."""
    puck, goal = states
    return 0.7 * (goal - puck) + 0.1 * last


class ForeignSeeker(PredictModelServer):
    """Remembers its last action for each episode, so it shows a missed `episode_start`."""

    def __init__(self, **options):
        super().__init__(**options)
        self.last, self.seen, self.ended, self.widths = {}, [], [], []

    def predict(self, obs, ctx):
        self.seen.append(obs)
        speed = calm_speed(obs["states"], self.last.get(ctx.episode_id, 0.0))
        self.last[ctx.episode_id] = speed
        return {"actions": np.array([speed, 0.0])}

    def predict_batch(self, obs_batch, ctx_batch):
        self.widths.append(len(obs_batch))
        return [self.predict(obs, ctx) for obs, ctx in zip(obs_batch, ctx_batch, strict=True)]

    async def on_episode_end(self, result, ctx):
        self.ended.append(result)
        await super().on_episode_end(result, ctx)


@contextmanager
def vla_eval_server(model):
    with start_blocking_portal() as portal:
        task, port = portal.start_task(serve_async, model, "127.0.0.1", 0)
        try:
            yield f"ws://127.0.0.1:{port}"
        finally:
            task.cancel()


@contextmanager
def websocket_server(handler, **options):
    def quietly(connection):
        with suppress(WebSocketException, OSError):
            handler(connection)

    with serve(quietly, "127.0.0.1", 0, max_size=None, close_timeout=0.1, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


@contextmanager
def openpi_server(infer, **options):
    """openpi's server is not on PyPI. This one behaves as it does, with openpi-client's codec."""
    codec = openpi_client("msgpack_numpy")

    def handler(connection):
        connection.send(codec.packb({}))
        for frame in connection:
            try:
                reply = infer(codec.unpackb(frame))
            except Exception:
                connection.send(traceback.format_exc())
                connection.close(1011)
                return
            connection.send(codec.packb(reply))

    with websocket_server(handler, **options) as url:
        yield f"openpi+{url}"


@contextmanager
def relay(url, fault_for, late_sec):
    """Passes frames on, and does to each reply what `fault_for(frame)` names, if anything."""
    protocol, plus, upstream = url.rpartition("+")

    def forward(client, server):
        with suppress(WebSocketException):
            for frame in client:
                server.send(frame)
        server.close()

    def handler(client):
        with connect(upstream, max_size=None, close_timeout=0.1, proxy=None) as server:
            threading.Thread(target=forward, args=(client, server), daemon=True).start()
            for frame in server:
                match fault_for(frame):
                    case "stall":
                        continue
                    case "late":
                        time.sleep(late_sec)
                    case "twice":
                        client.send(frame)
                    case "garbage":
                        frame = b"\xc1 not msgpack"
                    case "torn":
                        frame = frame[: len(frame) // 2]
                    case "text":
                        frame = "502 Bad Gateway"
                    case "cut":
                        client.socket.shutdown(socket.SHUT_RDWR)
                client.send(frame)

    with websocket_server(handler) as own:
        yield f"{protocol}{plus}{own}"
