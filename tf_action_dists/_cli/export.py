"""`tf-action-dists export`."""

from __future__ import annotations

import argparse

from .. import _files, _names, _runs
from .run import quiet
from .text import shown


def run(args: argparse.Namespace) -> int:
    checkpoint = _runs.find_checkpoint(args.path)
    _runs.policy_folder(checkpoint, args.policy)
    suffix = args.out.suffix.lower().lstrip(".") if args.out else ""
    implied = suffix if suffix in _names.FORMATS else None
    format_ = args.format or implied or "savedmodel"
    if implied not in (None, format_):
        raise ValueError(f"--format {format_} conflicts with the suffix of {args.out}.")
    out = (args.out or checkpoint.with_name(f"policy.{format_}")).expanduser()
    _files.refuse_existing(out, may_be_empty_folder=format_ == "savedmodel")
    with quiet():
        from .._rllib.exporting import export
        from .._rllib.loading import load_policy, unwrapped

        policy = unwrapped(load_policy(checkpoint, policy_id=args.policy))
        inputs = export(policy, out, format_, explore=args.explore, max_rows=args.max_rows)
    print(f"Wrote {shown(out)}, which gives {'drawn' if args.explore else 'greedy'} actions.")
    print(f"Inputs:     {shown(inputs)}\nCheckpoint: {shown(checkpoint)}")
    return 0
