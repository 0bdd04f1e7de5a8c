"""The rules of docs/development.md that import-linter cannot hold, and the docstrings' examples."""

import ast
import collections
import doctest
import importlib
import inspect
import pathlib
import re
import sys
import types

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from ray.rllib.algorithms.ppo import PPOConfig

import tf_action_dists as tfad
from tests import faults, workarounds
from tf_action_dists._names import FAMILIES
from tf_action_dists._rllib import private

SOURCE = pathlib.Path(tfad.__file__).parent
NODES = [
    (path.relative_to(SOURCE), node)
    for path in SOURCE.rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text()))
]
PUBLIC = {name: getattr(tfad, name) for name in tfad.__all__}
PUBLIC["check_family"] = tfad.testing.check_family


def test_no_package_reads_anothers_private_attributes():
    owners, reads = collections.defaultdict(set), []
    for path, node in NODES:
        if isinstance(node, ast.FunctionDef):
            owners[node.name].add(path.parts[0])
        elif isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Store):
            owners[getattr(node, "attr", None) or node.id].add(path.parts[0])
        is_private = isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr)
        if is_private and ast.unparse(node.value) not in ("self", "cls", "super()"):
            reads.append((path, node))
    assert len(reads) > 50
    found = [(p, n.attr) for p, n in reads if owners[n.attr] and p.parts[0] not in owners[n.attr]]
    assert not found


@pytest.mark.parametrize("module", private.NAMES)
def test_rllib_has_each_private_name(module):
    source = inspect.getsource(importlib.import_module(f"ray.rllib.{module}"))
    assert set(private.NAMES[module].split()) - set(re.findall(r"\w+", source)) == set()


def test_the_list_of_private_names_is_whole_and_current():
    nodes = [node for path, node in NODES if path.parts[0] == "_rllib"]
    attributes = [n for n in nodes if isinstance(n, ast.Attribute)]
    read = {n.attr for n in attributes if isinstance(n.ctx, ast.Load)}
    functions = [n for n in nodes if isinstance(n, ast.FunctionDef)]
    made = {n.name for n in functions if f"super().{n.name}" not in ast.unparse(n)}
    made |= {n.attr for n in attributes if isinstance(n.ctx, ast.Store)}
    made |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    foreign = {name for name in read - made if re.match("_[a-z]", name)}
    listed = set(" ".join(private.NAMES.values()).split())
    assert foreign - listed == set()
    text = "".join(path.read_text() for path in (SOURCE / "_rllib").rglob("*.py"))
    assert {name for name in listed if len(re.findall(rf"\b{name}\b", text)) < 2} == set()


def test_ray_itself_is_changed_only_where_there_is_no_other_way():
    env = {"observation_space": spaces.Box(0, 1, (2,)), "action_space": spaces.Discrete(2)}
    tfad.configure(PPOConfig().environment(**env))
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("ray.")]
    classes = {x for module in modules for x in vars(module).values() if inspect.isclass(x)}
    owners = [*modules, *(x for x in classes if str(x.__module__).startswith("ray."))]
    changed = {
        f"{owner.__name__}.{name}"
        for owner in owners
        for name, held in list(vars(owner).items())
        for x in [held.__func__ if type(held) is staticmethod else held]
        if type(x) is types.FunctionType and x.__code__.co_filename.startswith(str(SOURCE))
    }
    assert changed == {"Trainable.__init__", "TFPolicy._tf1_from_state_helper"}


def test_no_code_tests_the_name_of_a_family_or_an_algorithm():
    names = {*FAMILIES, "PPO", "APPO", "IMPALA", "DQN", "SAC", "CQL", "MARWIL", "BC"}
    found = [
        f"{path}: {ast.unparse(node)}"
        for path, node in NODES
        if isinstance(node, ast.Compare)
        for part in ast.walk(node)
        if (isinstance(part, ast.Constant) and str(part.value).removeprefix("tfad_") in names)
        or getattr(part, "attr", None) == "_ALGORITHM"
    ]
    assert not found


def test_bare_any_is_the_exception():
    kinds = [ast.unparse(n.annotation) for _, n in NODES if isinstance(n, ast.arg) and n.annotation]
    assert kinds.count("Any") < len(kinds) / 20


def test_each_workaround_has_a_place_and_a_test():
    places = {place.partition(":")[0] for place in workarounds.TESTS}
    patches = {f"patches.{path.stem}" for path in (SOURCE / "_rllib/patches").glob("[a-z]*.py")}
    assert patches <= places
    for place, test in workarounds.TESTS.items():
        assert workarounds.find(place) and workarounds.path_of(test)


def test_each_plausible_fault_has_a_place_and_a_test():
    for fault in faults.FAULTS.values():
        assert (SOURCE / fault.module).read_text().count(fault.right) == 1, fault
        assert pathlib.Path(faults.__file__).parent.joinpath(fault.tests.split()[0]).exists()


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_docstring_shows_a_use(name):
    text = PUBLIC[name].__doc__
    names = {**PUBLIC, "np": np, "tf": tf, "spaces": spaces, "PPOConfig": PPOConfig}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    assert example.examples or f"tfad.{name}(" in text  # two need a trained policy
    assert not doctest.DocTestRunner().run(example).failed
