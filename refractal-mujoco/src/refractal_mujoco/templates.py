"""The catalogs that `refractal init` can write."""

from pathlib import Path

STARTER = Path(__file__).with_name("starter")


def write_starter(folder: Path) -> None:
    """Write the starter catalog into an empty folder."""
    for source in sorted(STARTER.rglob("*")):
        relative = source.relative_to(STARTER)
        if source.is_file() and "__pycache__" not in relative.parts:
            target = folder / relative
            target.parent.mkdir(parents=True, exist_ok=True)
            # Contents only: a read-only installation must still give files that can be edited.
            target.write_bytes(source.read_bytes())
