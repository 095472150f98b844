"""How an exception in a user's code is shown, and that `sys.exit()` there is one too."""

import importlib
import sys

import pytest
from toy_bench import at, play
from toy_catalog import cli

from refractal import ActionEffect, WorldEffect
from refractal.errors import describe

SOURCE = """\
import json

import numpy as np


def through_python():
    json.loads("{")


def through_a_library():
    np.stack([])


def through_compiled_code():
    np.random.default_rng().normal(0, -1)


def through_refractal():
    importlib.import_module("refractal").did_you_mean(None, ["a"])


def bare():
    raise NotImplementedError


import importlib
"""


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """SOURCE as the module `lab_code.nets`, from a folder on `sys.path`."""

    def load(folder):
        (package := tmp_path / folder / "lab_code").mkdir(parents=True)
        (package / "nets.py").write_text(SOURCE)
        monkeypatch.syspath_prepend(package.parent)
        return importlib.import_module("lab_code.nets")

    yield load
    del sys.modules["lab_code"], sys.modules["lab_code.nets"]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("through_python", "JSONDecodeError: Expecting"),
        ("through_a_library", "ValueError: need at least one"),
        ("through_compiled_code", "ValueError: scale < 0"),
        ("through_refractal", "AttributeError: "),
        ("bare", "NotImplementedError (in"),
    ],
)
def test_an_exception_has_its_type_and_the_last_line_of_the_users_own(imported, name, start):
    with pytest.raises(Exception, match=r".*") as raised:
        getattr(imported("src"), name)()
    line = SOURCE.splitlines().index(f"def {name}():") + 2
    assert describe(raised.value).startswith(start)
    assert describe(raised.value).endswith(f" (in lab_code/nets.py, line {line})")


def test_an_installed_package_is_named_only_if_no_code_of_the_users_ran(imported):
    with pytest.raises(NotImplementedError) as raised:
        imported("site-packages").bare()
    assert "test_user_errors.py, line" in describe(raised.value)
    assert "lab_code/nets.py" in describe(raised.value.with_traceback(raised.tb.tb_next))


def test_the_line_is_found_behind_a_library_that_raises_anew(imported):
    with pytest.raises(NotImplementedError) as raised:
        imported("src").bare()
    (wrapper := RuntimeError("it failed")).__cause__ = raised.value
    assert describe(wrapper) == "RuntimeError: it failed (in lab_code/nets.py, line 23)"


EXITING = """\
import sys
from toy_engine import Rail, Rails
def leave(*args, **keywords): sys.exit(0)
def lazily(params, seed): yield leave()
class Made: __init__ = __call__ = leave
class Together: holds_batch = result_batch = leave
class Following: update = result = leave
class Resetting(Rail): reset = leave
class Stepping(Rail): step = leave
class Observing(Rail): observe = leave
class Reading(Rail): state = leave
class SteppingAll(Rails): step_batch = leave
class Opening(Rail): __init__ = leave
class Listing(Rail): referenced_files = leave
class Closing(Rail): close = leave
class ClosingAll(Rails): close = leave
class Drawing(Rail): drawn_by = property(leave)
"""


def name(toy, field, target):
    if field == "extractor":
        toy.scene["metrics"] = [{"extractor": target, "produces": ["x"]}]
    elif field == "predicate":
        toy.tasks[0].update(predicate=target, predicate_args={})
    else:
        (toy.scene if field == "adapter" else toy.sets[0])[field] = target


@pytest.mark.parametrize(
    ("field", "thing"),
    [
        *(("predicate", each) for each in ("leave", "Made", "Together")),
        *(("extractor", each) for each in ("leave", "Following", "Together")),
        *(("adapter", each) for each in ("Resetting", "Stepping", "Observing", "Reading")),
        *(("adapter", each) for each in ("Opening", "Listing", "Closing")),
        *(("adapter", each) for each in ("SteppingAll", "ClosingAll")),
        ("filter", "leave"),
        ("generator", "leave"),
        ("generator", "lazily"),
    ],
)
def test_an_exit_is_refused_with_its_place(toy, field, thing):
    toy.file("exiting.py", EXITING)
    name(toy, field, f"exiting:{thing}")
    result = cli("build", toy.write())
    assert result.exit_code == 2
    assert "SystemExit: 0 (in exiting.py, line 3)" in result.stderr


def test_an_exit_that_only_a_run_meets_does_not_pass_for_success(toy):
    toy.file("exiting.py", EXITING)
    name(toy, "adapter", "exiting:Drawing")
    result = cli("eval", toy.write(), "-j", "1")
    assert result.exit_code == 2
    assert "SystemExit: 0 (in exiting.py, line 3)" in result.stderr


def test_an_exit_at_import_is_refused_with_its_place(toy):
    toy.file("script.py", "def done(world): ...\nraise SystemExit")
    name(toy, "predicate", "script:done")
    result = cli("build", toy.write())
    assert result.exit_code == 2
    assert "SystemExit (in script.py, line 2)" in result.stderr


def test_an_exit_in_some_episodes_makes_errors_of_those_alone(toy):
    toy.file(
        "picky.py", "import sys\ndef done(w): return w.params['puck.x'] == -0.75 and sys.exit()"
    )
    name(toy, "predicate", "picky:done")
    errors = toy.rows().drop_nulls("error")
    assert errors["params"].to_list() == ['{"puck.x":-0.75}'] * 4
    assert set(errors["error"]) == {"predicate picky:done: SystemExit (in picky.py, line 2)"}


def test_check_fails_an_adapter_that_exits(toy):
    toy.file("exiting.py", EXITING)
    name(toy, "adapter", "exiting:Stepping")
    result = cli("check", toy.write())
    assert (result.exit_code, "SystemExit" in result.stderr) == (2, True)


class Writing(WorldEffect):
    read = start = lambda self, _: sys.exit()


class Transforming(ActionEffect):
    def transform(self, value, context):
        sys.exit()


@pytest.mark.parametrize("effect", [Writing, Transforming])
def test_an_exit_in_an_effect_is_an_error_of_its_episode(effect):
    ending = play(at(1, "mine"), effects={"mine": effect}).ending
    assert (ending.cause, ending.steps) == ("exception", 1)
    assert "mine: SystemExit (in test_user_errors.py" in ending.detail
