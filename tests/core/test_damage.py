"""A results file that has changed since it was written gives no result."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import duckdb
import polars as pl
import pytest
from toy_catalog import cli, same_rows

import refractal
from refractal import RefractalError
from refractal.results.folder import WritableResults, write_manifest
from refractal.results.manifest import Stopping
from refractal.results.store import open_store

ROWS = pl.DataFrame(
    {"episode_id": ["1", "2"], "checkpoint_id": ["a", "b"], "success": [True, False]}
).with_columns(unit_id=pl.lit("u"), task_id=pl.lit("t"), scenario_hash=pl.lit("s"), seed=0)


@pytest.fixture
def folder(tmp_path):
    results = refractal.store_results(tmp_path, ROWS, checkpoints="ab", source={"partial": True})
    stopping = Stopping(rule="anytime", options={"margin": 0.05}, planned_units=1, units=("u",))
    WritableResults(open_store(results.location), results.manifest).record_stopping(stopping)
    return Path(results.location)


def flips(path, places):
    sound = path.read_bytes()
    for place in places:
        damaged = bytearray(sound)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        yield place
    path.write_bytes(sound)


@pytest.mark.parametrize("pattern", ["episodes.parquet", "parts/*"])
def test_a_flipped_bit_anywhere_in_the_episodes_is_refused(folder, pattern):
    if pattern != "episodes.parquet":
        (folder / "episodes.parquet").unlink()
    (path,) = folder.glob(pattern)
    size, seal = path.stat().st_size, path.read_bytes().index(b"refractal.digest")
    for _ in flips(path, {*range(0, size, 41), *range(seal, seal + 100), *range(size - 9, size)}):
        with pytest.raises(RefractalError, match=rf"{path.name}: .*import the files again"):
            refractal.open_results(folder).episodes(["success"])
    assert refractal.open_results(folder).episodes()["success"].to_list() == [True, False]


@pytest.mark.parametrize("name", ["manifest.json", "stopping.json"])
def test_a_flipped_bit_in_a_record_is_refused_unless_it_changes_nothing(folder, name):
    def read():
        results = refractal.open_results(folder)
        return results.manifest, results.stopping

    expected, path, refused = read(), folder / name, 0
    for _ in flips(path, range(path.stat().st_size)):
        try:
            assert read() == expected
        except RefractalError:
            refused += 1
    assert refused > 200
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert read() == expected


def test_the_digest_is_the_files_sha256_with_zeros_in_its_place(folder):
    path = folder / "episodes.parquet"
    query = "select decode(value) from parquet_kv_metadata(?) where key = 'refractal.digest'"
    ((stated,),) = duckdb.execute(query, [str(path)]).fetchall()
    digest = stated.removeprefix("sha256-of-file:")
    blanked = path.read_bytes().replace(digest.encode(), b"0" * 64)
    assert hashlib.sha256(blanked).hexdigest() == digest


def test_no_command_uses_damaged_episodes_and_the_parts_restore_them(toy, tmp_path):
    rows = toy.rows()
    (path,) = toy.results.glob("*/episodes.parquet")
    plan = path.with_name("plan.json")
    for _ in flips(path, [1000]):
        for command in (
            *((name, toy.results) for name in ("status", "compare", "report")),
            ("run", plan, "-j", 1),
            ("run", plan, "-j", 1, "-o", tmp_path / "new", "--reuse", toy.results),
        ):
            result = cli(*command)
            assert result.exit_code == 2
            assert re.search("episodes.parquet: damaged", result.stderr)
    path.unlink()
    assert same_rows(toy.rows(), rows)


def test_episodes_that_another_program_rewrote_are_refused(toy, folder):
    toy.rows()
    (path,) = toy.results.glob("*/episodes.parquet")
    for each in (path, folder / "episodes.parquet"):
        pl.read_parquet(each).with_columns(success=True).write_parquet(each)
        shutil.rmtree(each.with_name("parts"))
    run = ("run", path.with_name("plan.json"), "-j", 1)
    for command in (run, ("compare", toy.results), ("compare", folder)):
        result = cli(*command)
        assert result.exit_code == 2
        assert "episodes.parquet: rewritten" in result.stderr


def test_an_earlier_releases_files_need_no_digest_under_a_new_manifest(tmp_path):
    old = shutil.copytree(Path(__file__).parent / "stored" / "v1-results", tmp_path / "old")
    expected, manifest = (
        pl.read_parquet(old / "episodes.parquet"),
        refractal.open_results(old).manifest,
    )
    for _ in range(2):
        write_manifest(open_store(old), manifest)
        (old / "episodes.parquet").unlink()
        WritableResults(open_store(old), manifest).gather()
        assert refractal.open_results(old).episodes(expected.columns).equals(expected)


def test_a_run_whose_manifest_swaps_the_checkpoints_is_refused(toy):
    toy.rows()
    (path,) = toy.results.glob("*/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"checkpoints": ["new", "old"]}))
    assert "manifest.json: damaged or edited" in cli("compare", toy.results).stderr


def test_files_without_a_digest_are_gathered_into_one_with_it(tmp_path):
    old = shutil.copytree(Path(__file__).parent / "stored" / "v1-results", tmp_path / "old")
    expected = pl.read_parquet(path := old / "episodes.parquet")
    path.unlink()
    WritableResults(open_store(old), refractal.open_results(old).manifest).gather()
    assert refractal.open_results(old).episodes(expected.columns).equals(expected)
    for _ in flips(path, [100]):
        with pytest.raises(RefractalError, match="does not match the digest"):
            refractal.open_results(old).episodes()
