"""`refractal init`: writing a starter catalog."""

import shutil
import tempfile
from pathlib import Path

from refractal.catalog.editor import SCHEMA_FOLDER, write_schemas
from refractal.errors import RefractalError
from refractal.plugins import Plugins


def init_catalog(
    folder: str | Path, template: str = "starter", *, plugins: Plugins | None = None
) -> Path:
    """Write a template's catalog into `folder`, unless that would overwrite a file."""
    root = Path(folder).expanduser()
    write = (plugins or Plugins()).load("templates", template)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch)
        write(draft)
        write_schemas(draft / SCHEMA_FOLDER)
        names = sorted(path.relative_to(draft) for path in draft.rglob("*") if path.is_file())
        if taken := [str(name) for name in names if (root / name).exists()]:
            raise RefractalError(f"{root} already has {', '.join(taken)}; choose another folder")
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(draft / name, root / name)
    return root
