"""Arguments. Nothing heavy is imported here, so `--help` is instant."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import pathlib
import re
import sys
from collections.abc import Callable, Sequence
from decimal import Decimal

from .. import _names
from .local_ray import LOOPBACK
from .run import Failed
from .text import shown

ALGORITHMS = ("ppo", "appo", "impala", "sac", "dqn")
# 100000, 100_000, 100,000 or 1e5. Not 1,5 or 1.000, which mean other things in other countries.
_NUMBER = re.compile(r"\d+(_\d+)*|\d{1,3}(,\d{2,3})*,\d{3}|\d+(\.\d+)?[eE]\+?\d{1,2}")


def _one_of(what: str, known: Sequence[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (name := text.lower().replace("-", "_").removeprefix(_names.PREFIX)) not in known:
            raise argparse.ArgumentTypeError(_names.unknown(what, text, known))
        return name

    return parse


def _at_least(low: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        number = Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else Decimal(-1)
        if not low <= number < 2**31 or number % 1:
            raise argparse.ArgumentTypeError(
                f"expected a whole number from {low} to 2**31, not {text!r}"
            )
        return int(number)

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tf-action-dists", description="TensorFlow action distributions for RLlib."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    train = commands.add_parser("train", help="train on a Gymnasium env")
    inspect = commands.add_parser("inspect", help="describe .demo recordings")
    clone = commands.add_parser("clone", help="train a policy to imitate .demo recordings")

    train.add_argument("env", metavar="ENV", help="a Gymnasium id, such as Pendulum-v1")
    train.add_argument(
        "--algo",
        type=_one_of("algorithm", ALGORITHMS),
        default="ppo",
        help=f"{', '.join(ALGORITHMS)} (default: ppo)",
    )
    train.add_argument(
        "--steps", type=_at_least(1), metavar="N", help="env steps (default: suits the algorithm)"
    )
    train.add_argument(
        "--initial-std",
        type=float,
        metavar="X",
        help="the first spread, as a share of half the range (default for PPO on a Box: 0.5)",
    )
    train.add_argument(
        "--colored-noise",
        type=float,
        metavar="BETA",
        help="correlate a Gaussian's noise over time, for sparse rewards: 1 is pink, 2 is red",
    )
    clone.add_argument(
        "--steps",
        type=_at_least(1),
        default=6000,
        metavar="N",
        help="gradient steps (default: 6000)",
    )
    for command in (inspect, clone):
        command.add_argument(
            "path", metavar="PATH", type=pathlib.Path, help="a .demo file, or a folder of them"
        )
        command.add_argument(
            "--alignment",
            choices=["auto", "recorder", "older"],
            default="auto",
            help="which record holds an observation's action (default: detect)",
        )
        command.add_argument(
            "--salvage",
            action="store_true",
            help="keep what can be read of damaged files, and say what was left out",
        )
    for command in (train, clone):
        command.add_argument(
            "--dist",
            type=_one_of("distribution", _names.NAMES),
            default="auto",
            metavar="NAME",
            help=f"{', '.join(_names.NAMES)} (default: auto)",
        )
        command.add_argument(
            "--seed", type=_at_least(0), default=0, metavar="N", help="(default: 0)"
        )
        command.add_argument(
            "--out",
            type=pathlib.Path,
            metavar="DIR",
            help="for the checkpoints, plot and log (default: under runs/)",
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    os.environ.update(LOOPBACK, TF_USE_LEGACY_KERAS="1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return importlib.import_module(f"{__package__}.{args.command}").run(args)
    except Failed:
        return 1
    except (ValueError, OSError) as error:
        print(f"tf-action-dists: error: {shown(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
