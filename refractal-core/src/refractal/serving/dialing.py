"""Reaching one checkpoint's server, again and again, and knowing when to give up."""

import ssl
import time
from collections.abc import Callable
from contextlib import ExitStack

import attrs
from websockets.exceptions import InvalidStatus, WebSocketException

from refractal.episode.policy import Halted
from refractal.errors import RefractalError, describe
from refractal.plan.model import PlannedCheckpoint
from refractal.serving.address import KEY_VARIABLE, Address
from refractal.serving.codec import WireError
from refractal.serving.session import ServerFacts, Session, Wire

# Fewer failing episodes than this may be at fault themselves, and their own tries are bounded.
_WITNESSES = 3
_LONGEST_PAUSE_SEC = 2.0


@attrs.frozen(kw_only=True)
class Patience:
    """Seconds to wait for one answer, and for a server that is down."""

    request_sec: float = 120.0
    server_sec: float = 60.0


class Dialer:
    """Raises `Halted` once `stopped()` is true, or when the server is down or another one."""

    def __init__(
        self,
        planned: PlannedCheckpoint,
        address: Address,
        key: str | None,
        protocol: type[Session],
        patience: Patience,
        stopped: Callable[[], bool],
    ) -> None:
        self._planned, self._key, self._protocol = planned, key, protocol
        self._patience, self._stopped = patience, stopped
        self.address = address
        self.facts: ServerFacts | None = None
        self._failing_since: float | None = None
        self._pause = 0.0
        self._witnesses: set[object] = set()

    def dial(self) -> Session:
        while True:
            self._wait(self._pause)
            began = time.monotonic()
            try:
                return self._open()
            except (OSError, WebSocketException, WireError) as error:
                if cause := _lasting(error):
                    raise self._halt(cause) from error
                self._note_failure(began)
                self._give_up_if_late(error)

    def answered(self) -> None:
        self._failing_since, self._pause = None, 0.0
        self._witnesses.clear()

    def failed(self, error: Exception, episode: object) -> RefractalError:
        """The error for an episode's row, which has no address and no key in it."""
        if self._stopped():
            raise Halted
        self._note_failure(time.monotonic())
        self._witnesses.add(episode)
        if len(self._witnesses) >= _WITNESSES:
            self._give_up_if_late(error)
        return RefractalError(f"server: {self._told(error)}")

    def _open(self) -> Session:
        with ExitStack() as stack:
            wire = Wire(self.address, self._key, self._patience.request_sec, self._attend)
            stack.callback(wire.close)
            session = self._protocol(wire, self._planned.checkpoint.interface.keys or {})
            self._recognise(session.greet())
            stack.pop_all()
        return session

    def _recognise(self, facts: ServerFacts) -> None:
        if facts.checkpoint_hash not in (None, self._planned.hash):
            raise self._halt(
                f"serves another checkpoint: {facts.name} with hash {facts.checkpoint_hash:.12},"
                f" where the plan has {self._planned.hash:.12}"
            )
        if self.facts not in (None, facts):
            raise self._halt(f"has become another server during the run: {facts.name}")
        self.facts = facts

    def _note_failure(self, when: float) -> None:
        self._failing_since = self._failing_since or when
        # A batch's lanes fail together, so the pause follows the outage's length, not a count.
        self._pause = min((time.monotonic() - self._failing_since) / 2 + 0.02, _LONGEST_PAUSE_SEC)

    def _give_up_if_late(self, error: Exception) -> None:
        seconds = time.monotonic() - (self._failing_since or 0)
        if seconds >= self._patience.server_sec:
            raise self._halt(f"has given no answer for {seconds:.0f} s: {self._told(error)}")

    def _wait(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self._attend()
            time.sleep(min(left, 0.1))

    def _attend(self) -> None:
        if self._stopped():
            raise Halted

    def _told(self, error: Exception) -> str:
        text = str(error) if isinstance(error, OSError | WebSocketException) else describe(error)
        # A server may quote the request's headers back.
        text = text.replace(self._key, "[key]") if self._key else text
        return " ".join(text.split())[:500]

    def _halt(self, cause: str) -> Halted:
        return Halted(f"the server of {self._planned.checkpoint.id} at {self.address} {cause}")


def _lasting(error: Exception) -> str | None:
    """A cause that waiting will not mend."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"is not trusted ({error.verify_message}); SSL_CERT_FILE can name its authority"
    if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
        return f"turned us away (HTTP {error.response.status_code}); check {KEY_VARIABLE}"
    return None
