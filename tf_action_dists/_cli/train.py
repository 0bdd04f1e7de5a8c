"""`tf-action-dists train`."""

from __future__ import annotations

import argparse
import contextlib
import pathlib
import sys
import time
from typing import Any

from .. import _runs
from . import envs, picture
from .curve import Curve, point_at
from .outputs import Outputs
from .progress import Events, Record, point_of, row_of
from .run import Ruined, running, warnings_shown


def run(args: argparse.Namespace) -> int:
    began, given = time.monotonic(), args.resume or args.init_from
    source = given and _runs.find_checkpoint(given, best=not args.resume)
    if args.env and not any(key.startswith("env_config") for key, _ in args.set) and not source:
        envs.spaces_of(args.env)  # a mistyped id need not wait for TensorFlow
    outputs = _outputs(args, source)
    with running(outputs) as (terminal, stop), outputs.held():
        from .starts import Start

        with warnings_shown(terminal.file):
            start = Start(args, source)
        training = _Training(start.algo, outputs, start.record, start.done)
        steps, stop.is_patient = start.goal - start.done, True
        try:
            training.begin(source if args.resume else None)
            with contextlib.suppress(KeyboardInterrupt), terminal.bar(steps) as bar:
                while bar.n < steps and not stop.signal:
                    done = training.iterate() - start.done
                    if points := training.curve.points:
                        bar.set_postfix_str(f"mean return {points[-1].mean:.1f}", False)
                    bar.update(min(done, steps) - bar.n)
        finally:
            training.end()
    curve = training.curve
    ending = f"in {time.monotonic() - began:.0f} s{' (interrupted)' if stop.signal else ''}"
    if not curve.points:
        print(f"No episode ended, {ending}.")
    else:
        last = curve.points[-1]
        clipped = " of clipped rewards" if start.algo.config.clip_rewards else ""
        print(f"Mean return {last.mean:.1f}{clipped} after {last.steps:,} steps, {ending}.")
    if best := curve.best:
        print(f"The best was {best.mean:.1f}, after {best.steps:,} steps.")
    print(*training.remarks, outputs, sep="\n")
    if curve.has_collapsed:
        print(
            "tf-action-dists: error: the policy lost all that it had learned. Use the best "
            "checkpoint.",
            file=sys.stderr,
        )
    return stop.exit_code or int(curve.has_collapsed)


def _outputs(args: argparse.Namespace, source: pathlib.Path | None) -> Outputs:
    if source:
        stays = args.out is None or args.out.expanduser().resolve() == source.parent.resolve()
        if args.resume and stays and (suffix := _runs.suffix_of(source)) is not None:
            return Outputs(source.parent, "", suffix)
        return Outputs(args.out, f"{args.env + '-' if args.env else ''}from-{source.parent.name}")
    dist = args.dist or "auto"
    label = f"{args.env}-{args.algo or 'ppo'}-{dist if isinstance(dist, str) else 'nest'}"
    return Outputs(args.out, label)


class _Training:
    def __init__(self, algo: Any, outputs: Outputs, record: Record, done: int) -> None:
        self._algo, self._outputs, self._record = algo, outputs, record
        self._events, self.curve = Events(outputs.events, done), Curve()
        self._zero = time.monotonic() - (record.rows[-1]["seconds"] if record.rows else 0)
        self._earlier = record.returns
        self.remarks: list[str] = []

    def begin(self, resumed: pathlib.Path | None) -> None:
        outputs = self._outputs
        for row in self._record.rows:
            self.curve.add(point_of(row))
        if resumed and resumed != outputs.checkpoint:  # its history comes along
            for row in self._record.rows:
                self._events.add(row)
            suffix = _runs.suffix_of(resumed)
            if suffix is not None and (best := resumed.with_name(_runs.BEST + suffix)).is_dir():
                outputs.keep_as_best(best)
        if not outputs.best.exists():
            self.curve.best = None
        outputs.save(self._algo, self._record)

    def iterate(self) -> int:
        """Train once, and save only if that went well. So the checkpoint is always a sound one."""
        from .._rllib.health import bad_data, runaway

        policy, outputs = self._algo.get_policy(), self._outputs
        try:
            result = self._algo.train()
        except Exception:
            if not bad_data(policy):  # which explains it better than what RLlib then ran into
                raise
        if trouble := bad_data(policy) or runaway(policy):
            raise Ruined(f"training stopped, because {trouble}.")
        # The first episodes to end after a resume are the short ones, so earlier ones count too.
        new = list(map(float, result["env_runners"]["hist_stats"]["episode_reward"]))
        window = max(self._algo.config.metrics_num_episodes_for_smoothing, len(new))
        self._record.returns = (self._earlier + new)[-window:]
        if self.curve.add(point := point_at(result["timesteps_total"], self._record.returns)):
            outputs.keep_as_best(outputs.checkpoint)  # the weights that earned this return
        self._record.rows.append(row := row_of(result, point, time.monotonic() - self._zero))
        self.remarks = [r for each in result.get("diagnosis", {}).values() for r in each["remarks"]]
        outputs.save(self._algo, self._record)
        self._events.add(row)
        with contextlib.suppress(PermissionError):  # a spreadsheet may hold it open, on Windows
            self._record.write_table(outputs.table)
        return result["timesteps_total"]

    def end(self) -> None:
        config = self._algo.config
        name = type(self._algo).__name__.lower()
        try:
            self._events.close()
            title = f"{getattr(config.env, '__name__', config.env)}: {name}, {config.tfad['dist']}"
            panels = picture.panels_of(self._record.rows)
            picture.draw(self._outputs.plot, title, "env steps", panels)
        finally:
            self._algo.stop()
