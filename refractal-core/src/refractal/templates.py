"""`refractal init`: writing a starter catalog."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from refractal.catalog.editor import SCHEMA_FOLDER, write_schemas
from refractal.errors import RefractalError, did_you_mean
from refractal.plugins import Plugins


def init_catalog(
    folder: str | Path,
    template: str = "starter",
    *,
    options: Mapping[str, str] | None = None,
    plugins: Plugins | None = None,
) -> Path:
    """Write a template's catalog into `folder`, unless that would overwrite a file."""
    root = Path(folder).expanduser()
    plugins, options = plugins or Plugins(), options or {}
    known = plugins.require("templates", template).arguments or ()
    for option in sorted(options.keys() - set(known)):
        hint = did_you_mean(option, known)
        raise RefractalError(f"the template {template} has no option {option}{hint}")
    write = plugins.load("templates", template)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch)
        write(draft, **options)
        write_schemas(draft / SCHEMA_FOLDER)
        names = sorted(path.relative_to(draft) for path in draft.rglob("*") if path.is_file())
        if taken := [str(name) for name in names if (root / name).exists()]:
            raise RefractalError(f"{root} already has {', '.join(taken)}; choose another folder")
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(draft / name, root / name)
    return root
