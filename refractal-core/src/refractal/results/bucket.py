"""A store in S3, GCS or Azure. Only obstore talks to it; files are read from a local mirror.

With no credentials, or only part of a set, obstore would ask the machine's metadata service and act
under whatever identity that gave it. Here that is opt-in.
"""

import atexit
import logging
import os
import re
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import attrs
from obstore.exceptions import BaseError, GenericError
from obstore.store import from_url

from refractal.errors import RefractalError, StorageError

INSTANCE_CREDENTIALS = "REFRACTAL_INSTANCE_CREDENTIALS"
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# Alone, these choose among an Azure machine's own identities.
_CLIENT = ("AZURE_CLIENT_ID", "AZURE_TENANT_ID")
# Each store's sets of variables, of which one must be whole.
CREDENTIALS: dict[str, tuple[tuple[str, ...], ...]] = {
    "s3": (
        _KEYS,
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
        ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
        ("AWS_SKIP_SIGNATURE",),
    ),
    "gs": (
        ("GOOGLE_APPLICATION_CREDENTIALS",),
        ("GOOGLE_SERVICE_ACCOUNT",),
        ("GOOGLE_SERVICE_ACCOUNT_KEY",),
    ),
    "az": (
        ("AZURE_STORAGE_ACCOUNT_KEY",),
        ("AZURE_STORAGE_SAS_KEY",),
        ("AZURE_CLIENT_SECRET", *_CLIENT),
        ("AZURE_FEDERATED_TOKEN_FILE", *_CLIENT),
    ),
}
_OTHER_NAMES = {
    "AZURE_CLIENT_ID": ("AZURE_STORAGE_CLIENT_ID",),
    "AZURE_TENANT_ID": (
        "AZURE_STORAGE_TENANT_ID",
        "AZURE_AUTHORITY_ID",
        "AZURE_STORAGE_AUTHORITY_ID",
    ),
}
_TRUE = ("1", "true", "on", "yes", "y")


def require_credentials(url: str) -> None:
    scheme = url.partition(":")[0]
    sets, may_ask = CREDENTIALS[scheme], os.environ.get(INSTANCE_CREDENTIALS) == "1"
    if scheme == "s3" and any(map(_is_set, _KEYS)):  # obstore then looks no further
        sets = (_KEYS,)
    if scheme == "az" and not may_ask and _value("AZURE_CREDENTIAL_TYPE") == "managed_identity":
        raise RefractalError(
            f"{url}: AZURE_CREDENTIAL_TYPE asks for this cloud machine's own identity; unset it,"
            f" or set {INSTANCE_CREDENTIALS}=1"
        )
    if any(all(map(_is_set, names)) for names in sets):
        return
    begun = [([*filter(_is_set, names)], names) for names in sets]
    given, names = max(begun, key=lambda each: len(each[0]))
    if scheme == "s3" and not given and _is_set("AWS_SESSION_TOKEN"):
        given = ["AWS_SESSION_TOKEN"]
    if may_ask and set(given) <= set(_CLIENT):
        return
    missing = " and ".join(name for name in names if not _is_set(name))
    if given:
        raise RefractalError(
            f"{url}: the credentials are incomplete; set {missing}, to go with"
            f" {' and '.join(given)}"
        )
    raise RefractalError(
        f"{url}: no credentials in the environment; set {missing}, or {INSTANCE_CREDENTIALS}=1 to"
        " use this cloud machine's own"
    )


def _is_set(name: str) -> bool:
    if name == "AWS_SKIP_SIGNATURE":
        return _value(name).lower() in _TRUE
    return any(map(_value, (name, *_OTHER_NAMES.get(name, ()))))


def _value(name: str) -> str:
    return os.environ.get(name, "").strip()


log = logging.getLogger(__name__)

T = TypeVar("T")

# Less than a worker may go without a step, so that waiting is not taken for hanging.
_PATIENCE_SEC = 300.0
_DOWNLOADS = 16
# obstore allows a request 30 s in all, so a large file comes in pieces.
_PIECE = 8 * 2**20
# Requests are retried here and not in obstore, which would hold Ctrl-C back meanwhile.
_BACKOFF = {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=1), "base": 2}
_ONCE: Any = {"max_retries": 1, "retry_timeout": timedelta(seconds=10), "backoff": _BACKOFF}
_expecting_outages = threading.Event()


def expect_outages() -> None:
    """For a worker or server, whose store is known to exist: wait even for the first answer."""
    _expecting_outages.set()


class _Link:
    """One process's connection to a bucket, and what it has copied from there."""

    def __init__(self, url: str) -> None:
        require_credentials(url)
        try:
            self.client = from_url(url, retry_config=_ONCE)
        except BaseError as error:
            raise RefractalError(f"{url}: {_cause(error)}") from None
        self.mirror = Path(tempfile.mkdtemp(prefix="refractal-"))
        atexit.register(shutil.rmtree, self.mirror, ignore_errors=True)
        self.listed: dict[str, tuple[str, int]] = {}
        self.copied: dict[str, Any] = {}
        self.has_answered = False


_link = cache(_Link)


def _cause(error: BaseException) -> str:
    """Without the query, which may be signed, or an error's body, which may quote the key."""
    line = str(error).partition("\n")[0]
    code = re.search(r"<Code>(\w+)</Code>", str(error))
    return re.sub(r"\?\S+|:? *<.*", "", line) + (f" ({code[1]})" if code else "")


@attrs.frozen
class Bucket:
    """It has the members of a `Directory`, which says what they do."""

    url: str
    prefix: tuple[str, ...]

    def __str__(self) -> str:
        return "/".join((self.url, *self.prefix))

    def __truediv__(self, name: str) -> "Bucket":
        return Bucket(self.url, (*self.prefix, *name.split("/")))

    @property
    def name(self) -> str:
        return self.prefix[-1] if self.prefix else ""

    @property
    def parent(self) -> "Bucket":
        return Bucket(self.url, self.prefix[:-1])

    @property
    def disk(self) -> Path:
        return _link(self.url).mirror.joinpath(*self.prefix)

    def _key(self, name: str) -> str:
        return "/".join((*self.prefix, name))

    def folders(self) -> list[str]:
        found = self._ask("", lambda client: client.list_with_delimiter("/".join(self.prefix)))
        return sorted(path.rpartition("/")[2] for path in found["common_prefixes"]) if found else []

    def names(self, folder: str) -> list[str]:
        found = self._ask(folder, lambda client: client.list(self._key(folder)).collect()) or ()
        _link(self.url).listed.update(
            (each["path"], (each["e_tag"], each["size"])) for each in found
        )
        return sorted(each["path"].removeprefix(self._key("")) for each in found)

    def size(self, name: str) -> int | None:
        if (found := self._ask(name, lambda client: client.head(self._key(name)))) is None:
            return None
        _link(self.url).listed[self._key(name)] = found["e_tag"], found["size"]
        return int(found["size"])

    def fetch(self, names: Sequence[str]) -> list[Path]:
        link = _link(self.url)
        keys = {name: self._key(name) for name in names}
        stale = [n for n, key in keys.items() if link.copied.get(key, "") != link.listed.get(key)]
        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            list(pool.map(self._download, stale))
        folder = self.disk
        return [folder / name for name in names]

    def _download(self, name: str) -> None:
        link, key, path = _link(self.url), self._key(name), self.disk / name
        version, draft = link.listed.get(key, ("", 0)), link.mirror / f".{uuid.uuid4().hex}"
        etag, size = version
        pieces: list[Any] = [
            {"range": (start, min(start + _PIECE, size)), "if_match": etag}
            for start in range(0, size, _PIECE)
        ]
        with draft.open("wb") as file:
            for options in pieces if size > _PIECE else [{}]:
                if (piece := self._get(name, options)) is None:
                    return
                file.write(piece)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(path)
        link.copied[key] = version

    def _get(self, name: str, options: Any) -> bytes | None:
        key = self._key(name)
        return self._ask(name, lambda client: bytes(client.get(key, options=options).bytes()))

    def read(self, name: str) -> bytes | None:
        if (size := self.size(name)) is None:
            return None
        return self._get(name, {}) if size <= _PIECE else self.fetch([name])[0].read_bytes()

    def write(self, name: str, content: bytes | Path) -> None:
        if self._ask(name, lambda client: client.put(self._key(name), content)) is None:
            raise RefractalError(f"{self.url}: there is no such bucket; create it first")

    def remove(self, name: str) -> None:
        self._ask(name, lambda client: client.delete(self._key(name)))

    def _ask(self, name: str, request: Callable[[Any], T]) -> T | None:
        """None for "not found". A store that has answered before is waited for."""
        link, began = _link(self.url), time.monotonic()
        while True:
            try:
                answer = request(link.client)
            except FileNotFoundError:
                answer = None
            except (BaseError, OSError) as error:
                waited, cause = time.monotonic() - began, f"{self / name}: {_cause(error)}"
                passing = isinstance(error, GenericError) and not re.search(r": 40[0-4] ", cause)
                if not (link.has_answered or (passing and _expecting_outages.is_set())):
                    raise RefractalError(cause) from None  # more likely a mistake than an outage
                if not passing or waited > _PATIENCE_SEC:
                    raise StorageError(cause) from None
                log.warning("%s does not answer; trying for %g s", self.url, _PATIENCE_SEC)
                time.sleep(min(waited / 2, 5))
                continue
            link.has_answered = True
            return answer
