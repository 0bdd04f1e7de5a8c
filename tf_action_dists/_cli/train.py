"""`tf-action-dists train`."""

from __future__ import annotations

import argparse
import contextlib
import math
import pathlib
import sys
import time
from typing import TYPE_CHECKING, Any

from .. import _env_paths, _runs
from . import envs, picture
from .arguments import EPISODES, GAMES
from .curve import Curve, Point, point_at
from .outputs import Outputs
from .progress import Progress, point_of, row_of
from .record import Record
from .run import Ruined, running, warnings_shown
from .text import figure

if TYPE_CHECKING:
    from .best import Best
    from .experience import Experience


def run(args: argparse.Namespace) -> int:
    began, given = time.monotonic(), args.resume or args.init_from
    source = given and _runs.find_checkpoint(given, best=not args.resume)
    is_plain = not (source or any(key.startswith("env_config") for key, _ in args.set))
    if args.env and is_plain and not _env_paths.is_path(args.env):
        envs.make(args.env, args.wrappers).close()  # a mistyped id need not wait for TensorFlow
    outputs = _outputs(args, source)
    with running(outputs, args.ray_address) as (terminal, stop), outputs.held():
        from .best import Best, Champion
        from .experience import Experience
        from .starts import Start

        if source and not source.exists():  # It had been set aside, and has now got its name back.
            source = outputs.checkpoint
        with warnings_shown(terminal.file):
            start = Start(args, source)
        experience = Experience(start.algo, outputs.checkpoint)
        steps, stop.is_patient = start.goal - start.done, True
        for note in start.notes:
            print(note, flush=True)
        plays_itself = start.algo.config.tfad["self_play"]
        judge, usual = (Champion, GAMES) if plays_itself else (Best, EPISODES)
        episodes = usual if args.episodes is None else args.episodes
        best = judge(outputs, episodes, start.done, start.goal, terminal.file)
        training = _Training(start.algo, outputs, start.record, best, experience)
        try:
            if source and args.resume:
                experience.load(source, start.done)
                experience.save(start.done)
            training.begin(source, is_resumed=bool(args.resume))
            with contextlib.suppress(KeyboardInterrupt), terminal.bar(steps) as bar:
                while bar.n < steps and not stop.signal:
                    done = training.iterate() - start.done
                    if training.latest:
                        bar.set_postfix_str(training.standing, False)
                    bar.update(min(done, steps) - bar.n)
                if stop.signal and training.latest:
                    best.consider(start.done + bar.n, now=True)
        finally:
            training.end()
    ending = f"in {time.monotonic() - began:.0f} s{' (interrupted)' if stop.signal else ''}"
    opponent = " against random play" * plays_itself
    if last := training.latest:
        kind = opponent or " of clipped rewards" * bool(start.algo.config.clip_rewards)
        print(f"Mean return {figure(last.mean)}{kind} after {last.steps:,} steps, {ending}.")
    else:
        print(f"No episode ended, {ending}.")
    if best.score > -math.inf:
        score = f"{figure(best.score)}{opponent}"
        print(f"The best greedy return was {score}, after {best.steps:,} steps.")
    if (expert := (start.record.rows or [{}])[-1].get("demonstrations/return")) is not None:
        print(f"The demonstrations' mean return is {figure(expert)}.")
    print(*training.remarks, outputs, sep="\n")
    has_collapsed = bool(last and last.steps > best.steps and training.curve.has_collapsed)
    if has_collapsed:
        advice = " Use the best checkpoint." * outputs.best.exists()
        print(
            f"tf-action-dists: error: the policy lost all that it had learned.{advice}",
            file=sys.stderr,
        )
    return stop.exit_code or int(has_collapsed)


def _outputs(args: argparse.Namespace, source: pathlib.Path | None) -> Outputs:
    if source:
        stays = args.out is None or args.out.expanduser().resolve() == source.parent.resolve()
        if args.resume and stays and (suffix := _runs.suffix_of(source)) is not None:
            return Outputs(source.parent, "", suffix)
        return Outputs(args.out, f"{args.env + '-' if args.env else ''}from-{source.parent.name}")
    dist = args.dist or "auto"
    label = f"{args.env}-{args.algo or 'ppo'}-{dist if isinstance(dist, str) else 'nest'}"
    return Outputs(args.out, label)


def _remarks(result: dict[str, Any]) -> list[str]:
    found = result.get("diagnosis", {})
    return [f"{name}: " * (len(found) > 1) + x for name in found for x in found[name]["remarks"]]


class _Training:
    """Its `latest` is the mean return, once an episode has ended in this process."""

    def __init__(
        self, algo: Any, outputs: Outputs, record: Record, best: Best, experience: Experience
    ) -> None:
        self._experience = experience
        self._algo, self._outputs, self._record, self._best = algo, outputs, record, best
        self._progress = Progress(record.rows, outputs.journal, outputs.table, outputs.events)
        self._zero = time.monotonic() - (record.rows[-1]["seconds"] if record.rows else 0)
        self._earlier, self.curve = record.returns, Curve()
        self.latest: Point | None = None
        self.remarks: list[str] = []

    def begin(self, source: pathlib.Path | None, *, is_resumed: bool) -> None:
        outputs = self._outputs
        for row in self._record.rows:
            self.curve.add(point_of(row))
        outputs.save(self._algo, self._record)
        if source and not is_resumed:
            self._best.begin_with(outputs.checkpoint)
        elif source and source != outputs.checkpoint:
            suffix = _runs.suffix_of(source)
            if suffix is not None and (best := source.with_name(_runs.BEST + suffix)).is_dir():
                self._best.begin_with(best)

    def iterate(self) -> int:
        """Train once, and save only if that went well. So the checkpoint is always a sound one."""
        policies, outputs = self._algo.env_runner.foreach_policy(lambda x, _: x), self._outputs
        healths = [policy.health for policy in policies if hasattr(policy, "health")]
        try:
            result = self._algo.train()
        except Exception:
            if not any(x.bad_data for x in healths):  # It explains what RLlib then ran into.
                raise
        if trouble := next(filter(None, (x.bad_data or x.runaway for x in healths)), None):
            raise Ruined(f"training stopped, because {trouble}.")
        # The first episodes to end after a resume are the short ones, so earlier ones count too.
        new = list(map(float, result["env_runners"]["hist_stats"]["episode_reward"]))
        steps, self.remarks = result["timesteps_total"], _remarks(result)
        window, selves = self._algo.config.metrics_num_episodes_for_smoothing, {}
        if sample := getattr(self._best, "sample", None):
            selves = {"against_selves": sum(new) / len(new)} if new else {}
            new = sample(policies[0], steps, result["num_env_steps_sampled_this_iter"])
            self._earlier, window = self._record.returns, GAMES
        self._record.returns = (self._earlier + new)[-max(window, len(new)) :]
        self.latest = point_at(steps, self._record.returns) if new else None
        self.curve.add(self.latest)
        row = row_of(result, self.latest, time.monotonic() - self._zero) | selves
        self._record.rows.append(row)
        self._experience.save(steps)
        outputs.save(self._algo, self._record)
        try:
            if self.latest and (score := self._best.consider(steps)) is not None:
                row["greedy_return"] = score
        finally:
            self._progress.add(row)
        return steps

    @property
    def standing(self) -> str:
        row = self._record.rows[-1]
        mean = figure(row.get("mean_return", math.nan))
        if "against_selves" not in row:
            return f"mean return {mean}"
        return f"against random play {mean}, earlier selves {figure(row['against_selves'])}"

    def end(self) -> None:
        config = self._algo.config
        name = type(self._algo).__name__.lower()
        try:
            self._progress.close()
            self._best.close()
            self._record.write_history(self._outputs.checkpoint)
            title = f"{getattr(config.env, '__name__', config.env)}: {name}, {config.tfad['dist']}"
            panels = picture.panels_of(self._record.rows)
            picture.draw(self._outputs.plot, title, "env steps", panels)
        finally:
            self._algo.stop()
