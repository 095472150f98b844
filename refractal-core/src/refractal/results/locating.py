"""From a results location, as a user writes it, to its store."""

import re
from pathlib import Path
from urllib.request import url2pathname

from refractal.errors import RefractalError, did_you_mean
from refractal.results.bucket import Bucket
from refractal.results.credentials import CREDENTIALS
from refractal.results.store import Directory, Store


def open_store(location: str | Path, base: Path = Path()) -> Store:
    """A relative path is taken from `base`."""
    # `Path` drops one of a URI's two slashes.
    if not (found := re.fullmatch(r"([A-Za-z][\w+]+):/(/?)(.*)", str(location), re.DOTALL)):
        return Directory((base / Path(location).expanduser()).resolve())
    scheme, rest = found[1].lower(), found[3]
    if scheme == "file":
        return Directory((base / url2pathname(rest if found[2] else f"/{rest}")).resolve())
    if scheme not in CREDENTIALS:
        hint = did_you_mean(scheme, [*CREDENTIALS, "file"])
        raise RefractalError(f"results cannot be kept at {scheme}://{hint}")
    bucket, *folders = rest.split("/")
    # The location is not shown, as it may hold a secret.
    if not re.fullmatch(r"[\w.-]+", bucket) or "?" in rest or {".", ".."} & set(folders):
        raise RefractalError(
            f"write a bucket as {scheme}://BUCKET/FOLDER, with no login, port, query or dots;"
            " credentials and the endpoint come from the environment"
        )
    return Bucket(f"{scheme}://{bucket}", tuple(filter(None, folders)))
