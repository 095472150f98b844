from contextlib import contextmanager

from ruamel.yaml import YAML

import refractal

WIDTH = 4


@contextmanager
def editing(folder, stem):
    """The first entry of a catalog's file, or all of run.yaml."""
    document = YAML().load(path := folder / f"{stem}.yaml")
    content = document["scenario_sets" if stem == "scenarios" else stem]
    if stem != "run":
        del content[1:]
    yield content if stem == "run" else content[0]
    YAML().dump(document, path)


def make_external(folder, provider, **params):
    with editing(folder, "scenes") as scene:
        del scene["model"], scene["adapter_args"]
        scene["external"] = {"provider": provider, "ref": {}, "params": params}
        scene["resource_shape"][0]["envs_per_process"] = WIDTH


def evaluate(folder):
    refractal.build_catalog(folder)
    return refractal.open_results(refractal.run_plan(refractal.make_plan(folder), jobs=1).location)
