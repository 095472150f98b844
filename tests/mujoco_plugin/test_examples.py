"""The examples of the manual that need the starter, run as they are written."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import duckdb
from click.testing import CliRunner

import refractal
from refractal.cli.main import main

ROOT = Path(__file__).parents[2]


def examples(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def keep_a_tenth(catalog):
    run = Path(catalog, "run.yaml")
    run.write_text(run.read_text().replace("tier: full", "tier: smoke"))


def test_the_learned_checkpoints_are_trained_served_and_told_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = "".join(examples("checkpoints.md", "sh")[:3]).splitlines()
    training, *commands = map(shlex.split, lines)
    subprocess.run([sys.executable, ROOT / training[1], *training[2:]], check=True)
    keep_a_tenth("learned")
    urls = {}
    with ExitStack() as stack:
        for _, *words in commands:
            if words[0] == "serve":
                command = [sys.executable, "-m", "refractal", *words[:-1], "0"]
                server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
                stack.callback(server.terminate)
                name, url = words[2], server.stdout.readline().split()[-1].decode()
                urls[f"{name}=ws://127.0.0.1:{words[-1]}"] = f"{name}={url}"
            else:
                result = CliRunner().invoke(main, [*(urls.get(w, w) for w in words), "--json"])
                assert result.exit_code == 0, result.output
    early, late = json.loads(result.stdout)["checkpoints"]
    assert early["rate"] < 0.6 < 0.8 < late["rate"]


def test_the_python_example_and_the_query_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write = refractal.init_catalog
    monkeypatch.setattr(refractal, "init_catalog", lambda folder: keep_a_tenth(write(folder)))
    exec(examples("python.md", "python")[0], names := {})
    assert len(names["episodes"]) == names["plan"].episode_count
    assert [c["id"] for c in names["comparison"].to_json()["checkpoints"]] == [
        "baseline",
        "candidate",
    ]
    monkeypatch.chdir("catalog")
    rows = duckdb.sql(examples("results.md", "sql")[0]).fetchall()
    assert [row[:2] for row in rows] == [
        (c, t) for c in ("baseline", "candidate") for t in ("lift", "place")
    ]
    assert all(0 < height < 0.3 for *_, height in rows)
