"""`refractal import`."""

import shlex
from pathlib import Path

import click
import polars as pl
from rich.console import Console

import refractal
from refractal_stats.importing.storing import Source, import_results
from refractal_stats.views import tables, terminal

_ALONE = "A comparison needs two checkpoints; name the files of both in one command."


@click.command("import")
@click.argument("sources", metavar="[ID=]FILE...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="RESULTS", required=True, help="The results folder.")
@click.option("--ignore-seeds", is_flag=True, help="Pair episodes even though their seeds differ.")
@click.option(
    "--same-starts", is_flag=True, help="Each LIBERO task ran as one batch in LeRobot before 0.7."
)
@click.option("--allow-changes", is_flag=True, help="Pair vla-eval runs whose settings differ.")
@click.option(
    "--own-starts",
    is_flag=True,
    help="In a sheet, one scenario name is another start on each task.",
)
@click.option(
    "--shared-starts",
    is_flag=True,
    help="In a sheet, one scenario name is the same start on every task.",
)
@refractal.json_option
def command(sources: tuple[str, ...], output: str, as_json: bool, **options: bool) -> None:
    """Store results from vla-eval, LeRobot or a spreadsheet, for compare and report.

    Give a JSON file as ID=FILE, where ID is your name for its checkpoint. An ID may be repeated,
    and FILE may have wildcards. The first ID is the baseline.

    A CSV file has the columns checkpoint, task, scenario, success and, optionally, seed. It does
    not say which is the baseline, so give compare --baseline.
    """
    results = import_results(output, map(_source, sources), **options)
    status = refractal.read_status(results.location)
    source = results.manifest.source or {}
    notes = [*source["notes"], *[_ALONE] * (len(status.checkpoints) < 2)]
    missing = _missing(results)
    counts = {
        name: (t.successes, t.done - t.successes, t.errors, missing[name])
        for name, t in status.checkpoints.items()
    }
    keys = ("successes", "failures", "errors", "missing")
    if as_json:
        checkpoints = [
            {"id": name, **dict(zip(keys, own, strict=True))} for name, own in counts.items()
        ]
        place = {"plan_id": status.plan_id, "location": status.location}
        refractal.echo_json({**place, "checkpoints": checkpoints, "warnings": notes})
        return
    rows = [[name, *(f"{number:,}" for number in own)] for name, own in counts.items()]
    console = Console()
    console.print(terminal.table(tables.Table("", ["Checkpoint", *map(str.title, keys)], rows)))
    if notes:
        console.print("", terminal.warnings(notes))
    if source["baseline"] is None and len(counts) > 1:
        click.echo(
            "\nA sheet does not say which checkpoint is the baseline; add --baseline ID below."
        )
    click.echo(f"\nNext: {shlex.join(['refractal', 'compare', output, status.plan_id[:12]])}")


def _missing(results: refractal.Results) -> dict[str, int]:
    """For each checkpoint, the episodes that it lacks and another has an outcome of."""
    slot = pl.struct("task_id", "scenario_hash", "seed").hash().alias("slot")
    rows = results.episodes(["checkpoint_id", "success", slot])
    scored = rows.filter(pl.col("success").count().over("slot") > 0)
    total, own = scored["slot"].n_unique(), dict(scored["checkpoint_id"].value_counts().rows())
    return {name: total - own.get(name, 0) for name in results.manifest.checkpoints}


def _source(text: str) -> Source:
    checkpoint, equals, file = text.partition("=")
    if not equals or Path(text).exists():
        return text
    if not (checkpoint and file):
        raise click.BadParameter(f"write {text} as ID=FILE")
    return checkpoint, file
