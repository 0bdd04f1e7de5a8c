"""The names in a run's folder, and how to find a checkpoint from a path that a user gives."""

from __future__ import annotations

import os
import pathlib
import re

from . import _files, _names

LAST, BEST = "checkpoint", "best-checkpoint"  # a later run in the same folder adds -2, -3, ...
POLICY_FILE, ALGORITHM_FILE = "policy_state.pkl", "algorithm_state.pkl"
PLAIN_FILE = "policy.json"
# A run that was killed while it replaced a checkpoint has left the old one set aside.
_NAME = re.compile(rf"\.?({LAST}|{BEST})(-\d+)?(\.previous)?")


def _policies(checkpoint: pathlib.Path) -> dict[str, pathlib.Path]:
    patterns = [at + name for at in ("", "policies/*/") for name in (PLAIN_FILE, POLICY_FILE)]
    return {file.parent.name: file.parent for each in patterns for file in checkpoint.glob(each)}


def _is_checkpoint(path: pathlib.Path) -> bool:
    return (path / ALGORITHM_FILE).is_file() or bool(_policies(path))


def run_suffix(checkpoint: pathlib.Path) -> str:
    """That of the files of a checkpoint's run."""
    found = _NAME.fullmatch(checkpoint.name)
    return (found and found[2]) or ""


def experience_of(checkpoint: pathlib.Path) -> pathlib.Path:
    """The folder beside a run's checkpoints that holds its replay buffer."""
    return checkpoint.with_name(f"experience{run_suffix(checkpoint)}")


def suffix_of(checkpoint: pathlib.Path) -> str | None:
    """That of its run's files, if it is the last checkpoint of a run."""
    found = _NAME.fullmatch(checkpoint.name)
    return run_suffix(checkpoint) if found and found[1] == LAST else None


def find_checkpoint(given: str | os.PathLike[str], *, best: bool = True) -> pathlib.Path:
    """`given` itself if it is one; else the best or the last of the folder's latest run."""
    path = pathlib.Path(given).expanduser()
    if not path.exists() and _files.set_aside(path).exists():
        path = _files.set_aside(path)
    if not path.exists():
        beside = [p for p in path.parent.glob("*") if p.is_dir() and not p.name.startswith(".")]
        raise FileNotFoundError(f"{path} does not exist.{_names.hint(path, map(str, beside))}")
    if path.name in (PLAIN_FILE, POLICY_FILE, ALGORITHM_FILE, "rllib_checkpoint.json"):
        path = path.parent
    if _is_checkpoint(path):
        return path.absolute()
    ranks = {
        child: (-int(found[2] or -1), (found[1] == BEST) == best, not found[3])
        for child in path.glob("*")
        if (found := _NAME.fullmatch(child.name)) and _is_checkpoint(child)
    }
    if not ranks:
        below = sorted(
            {str(file.parent) for n in (1, 2) for file in path.glob("*/" * n + ALGORITHM_FILE)}
        )
        choices = f" Choose from: {', '.join(below[-8:])}." if below else ""
        raise ValueError(f"{path} is neither a checkpoint nor a run's folder.{choices}")
    return max(ranks, key=ranks.__getitem__).absolute()


def policy_names(checkpoint: pathlib.Path) -> list[str]:
    if not (names := sorted(_policies(checkpoint))):
        raise ValueError(f"{checkpoint} holds no policy.")
    return names


def policy_folder(checkpoint: pathlib.Path, policy_id: str | None) -> pathlib.Path:
    names = policy_names(checkpoint)
    if policy_id is None and len(names) > 1:
        raise ValueError(f"{checkpoint} has several policies. Name one of: {', '.join(names)}.")
    if policy_id is not None and policy_id not in names:
        raise ValueError(_names.unknown("policy", policy_id, names))
    return _policies(checkpoint)[policy_id or names[0]]
