"""`refractal serve`: one checkpoint behind a websocket."""

import hmac
import socket
import ssl
import threading
from base64 import b64encode
from collections.abc import Callable
from contextlib import closing, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import attrs
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from refractal.api.observation import with_preset
from refractal.api.policy import ServedPolicy
from refractal.errors import RefractalError
from refractal.isolation.loaded import Loaded
from refractal.plan.model import PlannedCheckpoint
from refractal.serving.address import KEY_VARIABLE, Address, is_loopback
from refractal.serving.conversation import Conversation
from refractal.serving.gathering import Gatherer
from refractal.serving.messages import MEGABYTE, OURS
from refractal.serving.wire import quiet


@attrs.frozen(kw_only=True)
class Listening:
    """Port 0 takes a free one. `certificate` is a PEM file, with its key unless that is apart."""

    port: int
    token: str | None = attrs.field(repr=False)
    max_message_mb: int
    host: str
    certificate: str | Path | None
    certificate_key: str | Path | None
    max_batch: int


def listen(options: Listening) -> tuple[socket.socket, ssl.SSLContext | None]:
    """Done before a model loads, so that a mistake shows at once and early clients wait."""
    if not (options.token or is_loopback(options.host)):
        raise RefractalError(
            f"others can reach {options.host or 'every address'}, so it needs a token;"
            f" set {KEY_VARIABLE} here and where the run is"
        )
    tls = None
    try:
        if options.certificate:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(options.certificate, options.certificate_key)
    except OSError as error:
        raise RefractalError(f"{options.certificate}: no certificate and key: {error}") from error
    try:
        family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
        return socket.create_server((options.host, options.port), family=family, backlog=1024), tls
    except OSError as error:
        raise RefractalError(f"cannot listen on {options.host}:{options.port}: {error}") from error


def serve_policy(
    policy: Any,
    planned: PlannedCheckpoint,
    loaded: Callable[[], Loaded],
    options: Listening,
    listener: tuple[socket.socket, ssl.SSLContext | None],
    on_ready: Callable[[str], None],
    stopped: Callable[[], bool],
) -> None:
    """The policy is called on this thread only, which is the one that loaded it."""
    gatherer, limit = Gatherer(policy, options.max_batch), options.max_message_mb * MEGABYTE
    hello = _hello(policy, planned)
    chunk_steps = with_preset(planned.checkpoint.interface).chunk_steps

    def converse(connection: ServerConnection) -> None:
        connection.recv_bufsize = MEGABYTE  # images then come in one read
        conversation = Conversation(
            hello,
            chunk_steps,
            gatherer.requests.put,
            lambda: (policy.at_once, loaded()),
            connection.send,
        )
        with closing(conversation), suppress(ConnectionClosed):
            for content in connection:
                conversation.hear(content, limit)

    sock, tls = listener
    port = sock.getsockname()[1]
    server = serve(
        converse,
        sock=sock,
        ssl=tls,
        origins=[None],  # so that no web page can use it through a browser on this machine
        process_request=lambda connection, request: _admit(connection, request, options.token),
        compression=None,
        ping_interval=None,
        close_timeout=0.1,
        max_size=limit,
        logger=quiet,
    )
    # Connections' threads inherit `daemon`, so none holds the process up at its end.
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        on_ready(
            str(Address(protocol="", secure=bool(tls), host=options.host, port=port, resource=""))
        )
        gatherer.run(stopped)
    finally:
        threading.Thread(target=server.shutdown, daemon=True).start()


def _hello(policy: Any, planned: PlannedCheckpoint) -> dict[str, Any]:
    ours = {
        "checkpoint_id": planned.checkpoint.id,
        "checkpoint_hash": planned.hash,
        "takes_seed": not isinstance(policy, ServedPolicy),
    }
    wants = {"observation_params": policy.wants} if isinstance(policy, ServedPolicy) else {}
    return {
        "harness_version": "refractal",
        "protocol_version": 1,
        "model_server": planned.checkpoint.server,
        "capabilities": {},
        **wants,
        OURS: ours,
    }


def _admit(connection: ServerConnection, request: Request, token: str | None) -> Response | None:
    if request.path in ("/health", "/healthz"):
        return connection.respond(HTTPStatus.OK, "ok\n")
    if token is None:
        return None
    # vla-eval's client cannot set a header, but sends a login from its URL.
    login = b64encode(f"key:{token}".encode()).decode()
    offered = "".join(request.headers.get_all("Authorization")).encode(errors="replace")
    accepted = (f"Api-Key {token}", f"Bearer {token}", f"Basic {login}")
    if any(hmac.compare_digest(offered, form.encode()) for form in accepted):
        return None
    return connection.respond(HTTPStatus.UNAUTHORIZED, "a token is needed\n")
