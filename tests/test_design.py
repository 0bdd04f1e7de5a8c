"""The rules of docs/development.md that import-linter cannot hold, and the docstrings' examples."""

import ast
import collections
import doctest
import pathlib
import re

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from ray.rllib.algorithms.ppo import PPOConfig

import tf_action_dists as tfad
from tests import faults, workarounds
from tf_action_dists._names import FAMILIES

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
    types = [ast.unparse(n.annotation) for _, n in NODES if isinstance(n, ast.arg) and n.annotation]
    assert types.count("Any") < len(types) / 20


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
