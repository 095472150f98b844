"""The catalog that `refractal init --template isaac` writes."""

from pathlib import Path


def write_starter(folder: Path) -> None:
    for source in Path(__file__).with_name("starter").glob("*.*"):
        # Contents only: a read-only installation must still give files that can be edited.
        (folder / source.name).write_bytes(source.read_bytes())
