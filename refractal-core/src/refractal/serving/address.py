"""Where a checkpoint is served. An address is placement, so no hash or stored file has one."""

import ipaddress
import os
import re
from urllib.parse import urlsplit

import attrs

from refractal.errors import RefractalError

KEY_VARIABLE = "REFRACTAL_API_KEY"
# The protocol of an address that names none, which `refractal serve` speaks too.
PLAIN = "vla-eval"
_FORM = "write it as ws://HOST:PORT, wss://… or openpi+ws://…"


@attrs.frozen(kw_only=True)
class Address:
    """`str` leaves out the path and query, which may hold a secret."""

    protocol: str = PLAIN
    secure: bool
    host: str
    port: int
    resource: str = attrs.field(default="", repr=False)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'wss' if self.secure else 'ws'}://{host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{self}{self.resource}"

    @property
    def is_local(self) -> bool:
        return self.host in ("0.0.0.0", "::") or is_loopback(self.host)

    @property
    def place(self) -> tuple[str, int, str]:
        """Equal for two spellings of one address."""
        return "localhost" if self.is_local else self.host, self.port, self.resource.rstrip("/")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def parse_address(text: str) -> Address:
    try:
        parts = urlsplit(text.strip())
        port = parts.port
    except ValueError as error:
        raise RefractalError(f"its host or port is malformed; {_FORM}") from error
    protocol, _, scheme = parts.scheme.rpartition("+")
    if parts.username is not None:
        raise RefractalError(f"it holds a login; put the key in {KEY_VARIABLE}")
    if scheme not in ("ws", "wss") or not parts.hostname:
        raise RefractalError(f"it is not a websocket address; {_FORM}")
    return Address(
        protocol=protocol or PLAIN,
        secure=scheme == "wss",
        host=parts.hostname,
        port=port or (443 if scheme == "wss" else 80),
        resource=(parts.path or "/") + (f"?{parts.query}" if parts.query else ""),
    )


def key_variable(checkpoint_id: str) -> str:
    return f"{KEY_VARIABLE}_{re.sub('[^A-Z0-9]', '_', checkpoint_id.upper())}"


def api_key(checkpoint_id: str) -> str | None:
    """The checkpoint's own key, such as REFRACTAL_API_KEY_PI0_FAST, or else the common one."""
    own = key_variable(checkpoint_id)
    name = own if own in os.environ else KEY_VARIABLE
    key = os.environ.get(name, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise RefractalError(f"{name} must be one line of ASCII text")
    return key or None
