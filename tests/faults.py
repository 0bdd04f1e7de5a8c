"""Plausible faults across the package, each with tests that must catch it.

    python -m tests.faults [part of a name ...]

makes each one in a copy of the source, runs its tests there, and fails if any still pass.
Run it after cutting tests.
"""

import sys
from typing import NamedTuple

from tests.mutants import all_fail, fails


class Fault(NamedTuple):
    module: str
    right: str
    wrong: str
    tests: str  # a file under tests/, and perhaps words for pytest's -k


FAULTS = {
    "a wrong sign in the Beta's entropy": Fault(
        "_families/beta.py",
        "p.log_beta - mean_log + constant",
        "p.log_beta - mean_log - constant",
        "distributions/test_conformance.py test_values and beta",
    ),
    "a wrong sign in the gradient of the squashing's Jacobian": Fault(
        "_families/squashed_gaussian.py",
        "lambda g: [g, -g]",
        "lambda g: [g, g]",
        "distributions/test_continuous.py",
    ),
    "a dropped term in the gradient of the categorical KL": Fault(
        "_families/categorical.py",
        "-ours * mean,",
        "0 * mean,",
        "distributions/test_conformance.py Categorical",
    ),
    "a Discrete's start left out of the env's action": Fault(
        "_spaces/codec.py",
        "x = x + _each(leaf.low, leaf, x)",
        "pass",
        "heads/test_action_head.py",
    ),
    "a parent's code not scaled in a low-rank link": Fault(
        "_heads/links.py",
        " / ops.constant(np.sqrt(elements), context)",
        "",
        "heads/test_dependent.py",
    ),
    "coloured noise whose variance is not 1": Fault(
        "_exploration/colored.py",
        "tf.sqrt(1 - kept * kept)",
        "(1 - kept * kept)",
        "exploration/test_colored.py",
    ),
    "a dropped mask on DQN's Q-values": Fault(
        "_q_learning/branches.py",
        "found | ~tf.reduce_any(found, -1, keepdims=True)",
        "found | True",
        "rllib/test_masks.py",
    ),
    "a filter that scales the mask": Fault(
        "_agent/filter.py",
        "scaled if spared is None else np.where(spared, x, scaled)",
        "scaled",
        "rllib/test_env_masks.py filter",
    ),
    "a time limit stored as no end": Fault(
        "_rllib/sampler/rollout.py",
        'scalars(truncateds, bool, "truncated")',
        "np.zeros(len(truncateds), bool)",
        "rllib/test_sampler.py",
    ),
    "a wrong sign in the loss of SAC's alphas": Fault(
        "_q_learning/sac.py",
        "nets.log_alpha * surplus",
        "-nets.log_alpha * surplus",
        "stored/test_format_2.py sac",
    ),
    "a filter that goes on learning in a loaded policy": Fault(
        "_rllib/players.py",
        "policy.agent_connectors.in_eval()",
        "pass",
        "rllib/test_deploying.py",
    ),
    "a skipped filter in an export": Fault(
        "_export/step.py",
        "agent.filtered(encoded)",
        "encoded",
        "rllib/test_deploying.py",
    ),
    "an episode's end found one step late in a log": Fault(
        "_demonstrations/ends.py",
        "jumps[start : start + len(a)] =",
        "jumps[start + 1 : start + 1 + len(a)] =",
        "demonstrations/test_layouts.py",
    ),
    "the worst checkpoint kept as the best": Fault(
        "_cli/best.py",
        "return score >= self.score",
        "return score <= self.score or self.score == -math.inf",
        "command/test_run_folders.py",
    ),
    "a graph kept alive by its custom gradients": Fault(
        "_numerics/ops.py",
        "weak = weakref.proxy(gradient)",
        "weak = gradient",
        "rllib/test_memory.py",
    ),
}


def is_caught(name):
    fault = FAULTS[name]

    def edit(root):
        path = root / "tf_action_dists" / fault.module
        path.write_text(path.read_text().replace(fault.right, fault.wrong))

    file, _, words = fault.tests.partition(" ")
    return fails(f"With {name}", edit, f"tests/{file}", "-k", words)


if __name__ == "__main__":
    sys.exit(not all_fail(is_caught, FAULTS))
