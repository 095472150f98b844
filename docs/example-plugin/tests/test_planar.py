"""Each part of the plugin inherits its tests."""

import runpy
from pathlib import Path
from typing import ClassVar

import numpy as np
from planar import parts, plugin
from planar.table import Table

from refractal.testing import AdapterSuite, BackendSuite, EffectSuite, GeneratorSuite, PolicySuite

STARTER = Path(plugin.__file__).with_name("starter")


class TestTable(AdapterSuite):
    scenarios = ({"box.x": 0.2, "box.mass": 1}, {"box.x": 0.4, "box.mass": 2})

    def make_adapter(self):
        return Table(STARTER / "table.json")


class TestAddLoad(EffectSuite):
    make_adapter = TestTable.make_adapter

    def make_effect(self):
        return parts.AddLoad("box", kg=0.5)


class TestDiagonal(GeneratorSuite):
    generate = staticmethod(parts.diagonal)
    params: ClassVar = {"a": {"range": [0, 1], "steps": 5}, "b": {"range": [2, 3]}}


class TestPusher(PolicySuite):
    action_size = 2
    observations = tuple({"states": np.array([0, y, 0.3, 0])} for y in (0, 0.1, -0.1))

    def make_policy(self):
        return runpy.run_path(STARTER / "pusher.py")["Pusher"](STARTER / "firm.json")


class TestShortestFirst(BackendSuite):
    backend = "shortest-first"
    write_catalog = staticmethod(plugin.write_starter)
