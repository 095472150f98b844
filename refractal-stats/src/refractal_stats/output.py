"""Writing a file so that a failure leaves the earlier one whole."""

import os
from pathlib import Path

from refractal import RefractalError


def write_whole(path: Path, content: bytes) -> None:
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_bytes(content)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            draft.write_bytes(content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise RefractalError(f"{path}: cannot be written: {error.strerror}") from None
