"""The commands and their flags."""

from __future__ import annotations

import argparse
import pathlib
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import _names
from .text import shown
from .values import at_least, distribution, one_of, setting

ALGORITHMS = ("ppo", "appo", "impala", "sac", "dqn")
EPISODES = 10
GAMES = 200  # A game says little: it is won, drawn or lost.
_DEMONSTRATIONS = "a CSV, TSV, Parquet, .npz, HDF5 or .demo file, a folder, or a Minari dataset"
_COLUMNS = {
    "--observations": "in order, as in cos,sin,joint_*; or by part, as in place=x,y,gear=g",
    "--actions": "in the same way, and in the env's units",
    "--rewards": "the reward of each row's action",
    "--terminations": "true where an episode ends",
    "--truncations": "true where a time limit ends it",
    "--episode-ids": "a label for each episode",
    "--next-observations": "the observation after each row's action",
    "--mask-columns": "true for each value that is allowed",
}
_RUN = "a run's folder, or a checkpoint"


class _Parser(argparse.ArgumentParser):
    """A mistake gets one line, with the right choices."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {shown(message)}\n")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        found, rest = super().parse_known_args(args, namespace)
        if flag := next((word.partition("=")[0] for word in rest if word.startswith("-")), None):
            flags = [x.option_strings[-1] for x in self._actions if x.option_strings]
            self.error(_names.unknown("flag", flag, flags))
        return found, rest


def _add_set(command: _Parser, what: str) -> None:
    command.add_argument(
        "--set",
        type=setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help=f"{what}; may be repeated",
    )


def _add_train(train: _Parser) -> None:
    add, start = train.add_argument, train.add_mutually_exclusive_group().add_argument
    add("env", metavar="ENV", nargs="?", help="a Gymnasium id, a PettingZoo module or module.Class")
    start("--resume", type=pathlib.Path, metavar="RUN", help=f"go on with {_RUN}")
    start("--init-from", type=pathlib.Path, metavar="RUN", help=f"start from the policy of {_RUN}")
    add(
        "--algo",
        type=one_of("algorithm", ALGORITHMS),
        help=f"{', '.join(ALGORITHMS)} (default: ppo)",
    )
    add(
        "--steps",
        type=at_least(1),
        metavar="N",
        help="env steps, or more steps with --resume (default: suits the algorithm)",
    )
    add("--mask", metavar="NAME", help="the mask's key in the observation or info, or its method")
    _add_set(train, "a config field or a distribution's option, such as gamma=0.98")
    add(
        "--episodes",
        type=at_least(0),
        metavar="N",
        help="greedy episodes that choose the best checkpoint; 0 keeps none "
        f"(default: {EPISODES}, or {GAMES} in self-play)",
    )
    add(
        "--policies",
        type=one_of("way to share policies", _names.SHARINGS),
        help="shared among agents with the same spaces, or separate (default: shared)",
    )
    add("--ray-address", metavar="ADDRESS", help="join this cluster, and put the runners there")
    add(
        "--env-runners",
        type=at_least(0),
        metavar="N",
        help="processes that sample (default: 0, or a cluster's free CPUs)",
    )
    add(
        "--initial-std",
        type=float,
        metavar="X",
        help="the first spread, as a share of half the range (default for PPO on a Box: 0.5)",
    )
    add(
        "--colored-noise",
        type=float,
        metavar="BETA",
        help="correlate a Gaussian's noise over time, for sparse rewards: 1 is pink, 2 is red",
    )
    add(
        "--demonstrations",
        type=pathlib.Path,
        metavar="PATH",
        help=f"also learn from {_DEMONSTRATIONS}",
    )
    _add_reading(train)


def _add_evaluate(evaluate: _Parser) -> None:
    add = evaluate.add_argument
    add("--env", metavar="ENV", help="(default: the one it was trained on)")
    _add_set(evaluate, "a setting of the env, such as env_config.n=60")
    add("--against", metavar="RUN", help=f"the opponent in a game: random, or {_RUN}")
    add(
        "--episodes",
        type=at_least(1),
        metavar="N",
        help=f"(default: {EPISODES}, or {GAMES} against an opponent)",
    )
    add("--seed", type=at_least(0), default=0, metavar="N", help="(default: 0)")
    add(
        "--max-steps",
        type=at_least(1),
        metavar="N",
        help="cut an episode off there (default: 10,000 if the env has no limit of its own)",
    )
    add("--video", type=pathlib.Path, metavar="FILE", help="save the start as a .gif or .mp4")


def _add_export(export: _Parser) -> None:
    export.add_argument(
        "--format",
        type=one_of("format", _names.FORMATS),
        help=f"{', '.join(_names.FORMATS)} (default: by the suffix of --out, else savedmodel)",
    )
    export.add_argument(
        "--out", type=pathlib.Path, metavar="PATH", help="(default: beside the checkpoint)"
    )
    export.add_argument(
        "--max-rows",
        type=at_least(1),
        metavar="N",
        help="the most rows that a policy with picks or for_each takes (default: 1,024)",
    )


def _add_demonstrations(command: _Parser) -> None:
    add = command.add_argument
    add(
        "path",
        metavar="PATH",
        type=pathlib.Path,
        help=_DEMONSTRATIONS,
    )
    add("--env", metavar="ENV", help="the Gymnasium id of the env that they come from")
    add("--mask", metavar="NAME", help="the name of their masks, and of the env's")
    _add_reading(command)


def _add_reading(command: _Parser) -> None:
    add = command.add_argument_group("a table's columns, unless they have usual names").add_argument
    for flag, text in _COLUMNS.items():
        add(flag, metavar="NAMES", help=text)
    add = command.add_argument_group("reading demonstrations").add_argument
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , (default: detect)")
    add("--encoding", metavar="NAME", help="that of a CSV file (default: UTF-8)")
    add(
        "--alignment",
        choices=["auto", "recorder", "older"],
        default="auto",
        help="which record of a .demo file holds an observation's action (default: detect)",
    )
    add(
        "--salvage",
        action="store_true",
        help="keep what can be read of flawed data, and say what was left out",
    )


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="tf-action-dists", description="TensorFlow action distributions for RLlib."
    )
    add = parser.add_subparsers(dest="command", required=True).add_parser
    _add_train(train := add("train", help="train on a Gymnasium or PettingZoo env"))
    _add_evaluate(evaluate := add("evaluate", help="play episodes with a trained policy"))
    _add_export(export := add("export", help="write a policy as a SavedModel, TFLite or ONNX"))
    _add_demonstrations(inspect := add("inspect", help="describe demonstrations"))
    _add_demonstrations(clone := add("clone", help="train a policy to imitate demonstrations"))
    _add_set(clone, "a keyword of configure or a setting of the env, such as picks=jobs")
    clone.add_argument(
        "--steps",
        type=at_least(1),
        default=6000,
        metavar="N",
        help="gradient steps (default: 6000)",
    )
    for command in (evaluate, export):
        command.add_argument("path", metavar="RUN", type=pathlib.Path, help=_RUN)
        command.add_argument(
            "--explore", action="store_true", help="draw actions, and do not take the greedy ones"
        )
        command.add_argument("--policy", metavar="ID", help="if the checkpoint has several")
    for command in (train, evaluate, inspect, clone):
        command.add_argument(
            "--wrapper",
            dest="wrappers",
            action="append",
            default=[],
            metavar="CLASS",
            help="wrap the env in module.Class or module.Class(arguments); may be repeated",
        )
    for command in (train, clone):
        command.add_argument(
            "--dist",
            type=distribution,
            metavar="NAME",
            help=f"{', '.join(_names.NAMES)} (default: auto); or for a nest, as in "
            "steer=beta,gear=ordinal",
        )
        command.add_argument("--seed", type=at_least(0), metavar="N", help="(default: 0)")
        command.add_argument(
            "--out",
            type=pathlib.Path,
            metavar="DIR",
            help="for the checkpoints, plot and log (default: under runs/)",
        )
    args = parser.parse_args(argv)
    if args.command == "train" and not (args.env or args.resume or args.init_from):
        train.error("name an ENV, such as Pendulum-v1, or a run to --resume")
    if args.command in ("inspect", "clone") and args.wrappers and not args.env:
        parser.error("--wrapper needs --env")
    return args
