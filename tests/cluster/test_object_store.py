"""Results in a real S3 server."""

import json
import os
import shutil

import pytest
from cluster_catalog import AWKWARD, assert_same_results, finished, published, run, started, until

import refractal


def test_every_command_reads_and_writes_a_bucket(starter, bucket, s3, tmp_path):
    results = f"{bucket}/{AWKWARD} é"
    margin = ("--margin", "0.5")  # the smoke tier is too small to pass without one
    with starter.small().editing("run") as document:
        document["run"]["results_uri"] = results
    assert f"Report: {results}/" in run("eval", starter.folder, *margin)
    assert_same_results(results, starter.local_results())
    location = json.loads(run("status", results, "--json"))["location"]
    assert "the same experiment" in run("explain", location, starter.file)
    assert "Reused" in run("run", starter.file, "-o", tmp_path / "copy", "--reuse", results)
    assert run("compare", results, *margin) == run("compare", tmp_path / "copy", *margin)
    shutil.rmtree(starter.folder)
    episode = published(results)["episode_id"][0]
    assert refractal.replay_episode(refractal.open_results(results), episode, render=False).matches
    sheet = tmp_path / "trials.csv"
    sheet.write_text("checkpoint,task,scenario,success\na,t,1,0\nb,t,1,1\n")
    run("import", "-o", f"{bucket}/imported", sheet)
    assert published(f"{bucket}/imported")["success"].sum() == 1
    names = [each["path"] for each in s3.client.list(bucket.split("/")[-1]).collect()]
    assert any(name.endswith("/report.html") for name in names)
    assert not any(s3.secret.encode() in bytes(s3.client.get(name).bytes()) for name in names)


def test_a_worker_needs_only_the_uri_and_verifies_what_it_fetches(starter, bucket, s3, tmp_path):
    expected = starter.small().local_results()
    run("render", starter.file, "--backend", "k8s", "--results", bucket, "-o", "-")
    shutil.rmtree(starter.folder)
    location = f"{bucket}/{expected.manifest.plan_id}"
    for name in ("controller.py", "assets/cube_bowl.xml", "checkpoints/candidate.json"):
        key = f"{location.split('/', 3)[3]}/catalog/{name}"
        sound = bytes(s3.client.get(key).bytes())
        s3.client.put(key, sound.replace(b"0.0", b"0.1"))
        assert name.rpartition("/")[2] in run("run", location, "--worker", 0, "-j", 1, code=2)
        s3.client.put(key, sound)
    for worker in ("0", "0+1", "worker-0"):
        run("run", location, "--worker", worker, "-j", 1)
    assert_same_results(bucket, expected)


def test_a_store_that_stops_in_mid_run_loses_no_row(starter, bucket, s3, local):
    with started("run", starter.plan(), "-o", bucket) as process:
        until(lambda: len(published(bucket)))
        before = published(bucket)
        s3.stop()
        try:
            assert "does not answer" in process.stderr.readline()
        finally:
            s3.start()
        finished(process)
    assert len(before) < 1200
    assert set(before["started_at"]) <= set(published(bucket)["started_at"])
    assert_same_results(bucket, local)


def test_a_worker_that_starts_in_an_outage_waits_and_large_weights_arrive(starter, bucket, s3):
    with (starter.small().folder / "checkpoints/candidate.json").open("a") as weights:
        weights.write(" " * 20_000_000)
    run("render", starter.plan(), "--backend", "k8s", "--results", bucket, "-o", "-")
    location = refractal.open_results(bucket).location
    s3.stop()
    with started("run", location, "--worker", 0) as process:
        try:
            assert "does not answer" in process.stderr.readline()
        finally:
            s3.start()
        finished(process)


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "mistyped"}, "403"),
        ({"AWS_ENDPOINT": "http://127.0.0.1:9"}, "127.0.0.1:9"),
        ({"AWS_ACCESS_KEY_ID": ""}, "set AWS_ACCESS_KEY_ID"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(bucket, env, words):
    said = run("status", bucket, code=2, env=os.environ | env)
    assert words in said
    assert "mistyped" not in said
