"""Catalog files as people type them and as editors save them."""

import codecs
import json
import shutil
from pathlib import Path

import pytest

from refractal import CatalogError, build_catalog, make_plan
from refractal.catalog.loading import load_catalog

STORED = Path(__file__).parent / "stored" / "v1"


@pytest.fixture
def root(tmp_path, install_toy_engine):
    install_toy_engine()
    return shutil.copytree(STORED, tmp_path / "Zoë's 目录 (copy 2)")


@pytest.fixture(scope="module")
def clean_id():
    return json.loads((STORED / "plan.json").read_bytes())["plan_id"]


def retype(root, name, old, new):
    text = (root / name).read_text(encoding="utf-8")
    assert old in text
    (root / name).write_text(text.replace(old, new, 1), encoding="utf-8")


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "document markers": lambda text: f"---\n{text}...\n".encode(),
    "comments": lambda text: text.replace("\n", "  # 注释\xa0👩\u200d💻\n").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_how_the_files_are_saved_changes_no_id(root, clean_id, way):
    lines = (root / "scenes.yaml").read_text().splitlines(keepends=True)
    unstamped = [line for line in lines if "engine_version" not in line and "_hash" not in line]
    (root / "scenes.yaml").write_text("".join(unstamped))
    for path in root.glob("*.yaml"):
        path.write_bytes(SAVED[way](path.read_text(encoding="utf-8")))
    build_catalog(root)
    assert make_plan(root).plan_id == clean_id


def test_a_checkout_with_windows_line_ends_keeps_its_lock(root, clean_id):
    for path in filter(Path.is_file, root.iterdir()):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert make_plan(root).plan_id == clean_id


@pytest.mark.parametrize("name", ["run.yml", "Run.YAML"])
def test_a_file_may_have_either_extension_in_any_case(root, clean_id, name):
    (root / "run.yaml").rename(root / name)
    assert make_plan(root).plan_id == clean_id


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("scenarios.yaml", "0.001", "1e-3"),
        ("scenarios.yaml", "[-1, 0]", "[\N{MINUS SIGN}1., +.0]"),
        ("scenes.yaml", "scale: 1000", "scale: 1E3"),
        ("scenes.yaml", "engine: toy", "engine: Toy"),
        ("scenes.yaml", "model: rail.txt", "model: .\\rail.txt"),
        ("run.yaml", "seed_base: 1000", "seed_base: 1_000"),
        ("run.yaml", "seeds: 2", 'seeds: "2.0"'),
        ("run.yaml", "tier: full", "tier: FULL"),
        ("run.yaml", "tier: full", "tier:"),
        ("run.yaml", "clip: true", "clip: True"),
        ("run.yaml", "boost: 0.5", "<<: {boost: 0.5, clip: false}"),
        ("tasks.yaml", "Push the puck", ">-\n      Push\n      the puck"),
        ("tasks.yaml", "  - id: exact\n", "  - id: 'exact'\n    max_steps: 400\n"),
    ],
)
def test_another_spelling_of_a_value_changes_no_id(root, clean_id, name, old, new):
    retype(root, name, old, new)
    assert make_plan(root).plan_id == clean_id


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        (
            "seeds: 2",
            "seeds: 2\n  seeds: 5",
            17,
            "run.seeds: duplicate key; the first is on line 16",
        ),
        ("seeds: 2", "seeds: yes", 16, "expected a number, got 'yes'"),
        ("seeds: 2", "seeds: 010", 16, "a leading zero may mean octal"),
        ("seeds: 2", "seeds: 1:30", 16, "expected a number, got '1:30'"),
        ("seeds: 2", "seeds: 1,000", 16, "no commas"),
        ("seeds: 2", "Seeds: 2", 16, "did you mean seeds?"),
        ("  seeds: 2", "\tseeds: 2", 16, "indent with spaces, not tabs"),
        ("seeds: 2", "seeds:\xa02", 16, "no-break"),
        ("apiVersion: ", "apiVersion:\xa0", 1, "no-break"),
        ("boost: 0.5", "boost: \xa00.5", 8, "no-break"),
        ("boost: 0.5", "boost: “a b”", 8, "curly quotes"),
        ("boost: 0.5", "boost: {a: 0,5}", 8, "use a point for decimals"),
        ("boost: 0.5", "boost: {a:5}", 8, "put a space after the colon"),
        ("boost: 0.5", "boost: a: b", 8, "put quotes around text"),
        ("boost: 0.5", "boost: .nan", 7, "expected a finite number"),
        ("boost: 0.5", "boost: 9007199254740993", 7, "too large to store exactly"),
        ("boost: 0.5", "boost: !!python/name:os.getcwd ''", 8, "is not supported"),
        ("boost: 0.5", "boost: \x1b[1m", 8, "unacceptable character"),
        ("apiVersion", "```yaml\napiVersion", 1, "remove the Markdown code fence"),
        ("v1alpha1", "v2", 1, "must be refractal.dev/v1alpha1"),
        ("serial\n", "serial\n---\nrun: {}\n", 21, "a second YAML document"),
    ],
)
def test_a_slip_is_refused_with_its_line_and_cause(root, old, new, line, message):
    retype(root, "run.yaml", old, new)
    with pytest.raises(CatalogError) as caught:
        load_catalog(root)
    (problem,) = caught.value.problems
    assert problem.startswith(f"run.yaml:{line}: ")
    assert message in problem


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-32"])
def test_an_encoding_other_than_utf_8_is_refused(root, encoding):
    path = root / "tasks.yaml"
    path.write_bytes(path.read_text(encoding="utf-8").encode(encoding))
    with pytest.raises(CatalogError, match=r"tasks.yaml:\d+: not UTF-8 text; save it as UTF-8"):
        load_catalog(root)


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("1e-3", 0.001),
        ("\N{MINUS SIGN}2", -2),
        ("'1e-3'", "1e-3"),
        ("010", "010"),
        ("1:30", "1:30"),
        ("2026-03-04", "2026-03-04"),
        ("FALSE", False),
        ("null", None),
        ("Vite\xa0!", "Vite\xa0!"),
        ("'no'", "no"),
    ],
)
def test_an_argument_is_text_unless_clearly_not(root, typed, value):
    retype(root, "run.yaml", "boost: 0.5", f"boost: {typed}")
    read = load_catalog(root).run.checkpoints[0].server_args["boost"]
    assert (read, type(read)) == (value, type(value))


@pytest.mark.parametrize("word", ["no", "On", "None"])
@pytest.mark.parametrize(("form", "path"), [("%s", ""), ("{a: [1,\n          %s ]}", ".a.1")])
def test_a_word_that_may_not_be_meant_as_text_is_refused(root, word, form, path):
    retype(root, "run.yaml", "boost: 0.5", f"boost: {form % word}")
    place = f"run.yaml:{8 + form.count(chr(10))}: run.checkpoints.0.server_args.boost{path}"
    with pytest.raises(CatalogError, match=f"^{place}: {word} would be read as text; write"):
        load_catalog(root)


@pytest.mark.parametrize("name", ["010", "1.10", "no", "1e3", "2026-03-04", "π0.5", "می\u200cرود"])
def test_an_id_stays_as_it_was_typed(root, name):
    retype(root, "run.yaml", "pi0_slow", name)
    assert [each.id for each in load_catalog(root).run.checkpoints] == [name, "pi0_fast"]


def test_an_unquoted_date_and_a_fractional_startup_are_read(root):
    (shape,) = load_catalog(root).scenes[0].resource_shape
    assert (shape.measured_at, shape.startup_sec) == ("2026-03-04", 2.6)


@pytest.mark.parametrize(
    ("instruction", "oddity"),
    [
        ("Push\u00a0it.", "a no-break space at character 5"),
        ("To the cafe\u0301.", "a letter stored in parts"),
        ("To the caf\u00e9.", None),
    ],
)
def test_a_pasted_instruction_is_kept_as_it_is_with_a_warning(toy, caplog, instruction, oddity):
    toy.tasks[0]["instruction"] = instruction
    toy.build()
    assert toy.plan().experiment.tasks[toy.tasks[0]["id"]].task.instruction == instruction
    assert [oddity in line for line in caplog.messages] == ([True] if oddity else [])
