"""Write files and folders so that none is ever left half written."""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import pathlib
import shutil
import tempfile
from collections.abc import Iterator

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # writing raises these with no file name


def refuse_existing(target: pathlib.Path, *, may_be_empty_folder: bool = False) -> None:
    if target.exists() and not (may_be_empty_folder and target.is_dir()):
        raise FileExistsError(f"{target} exists. Name a new path.")
    if target.is_dir() and any(target.iterdir()):
        raise FileExistsError(f"{target} exists and is not an empty folder. Name a new one.")


@contextlib.contextmanager
def draft_of(target: pathlib.Path) -> Iterator[pathlib.Path]:
    """A free path to write a file or folder at. It takes the place of `target` once it is whole.

    An error in writing it, such as a full disk, names `target`.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with _naming(target):
        scratch = tempfile.TemporaryDirectory(".partial", _prefix(target), target.parent)
    with scratch, _naming(target):
        draft = pathlib.Path(scratch.name, "draft")
        yield draft
        for file in filter(pathlib.Path.is_file, [draft, *draft.rglob("*")]):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        _move(draft, target)


@contextlib.contextmanager
def _naming(target: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM or ".partial" in str(error.filename):
            error.filename = str(target)
        raise


def _prefix(target: pathlib.Path) -> str:
    return f".{target.name[:50]}."


def set_aside(folder: pathlib.Path) -> pathlib.Path:
    """Where a folder lies for the instant in which its successor takes its name."""
    return folder.with_name(f".{folder.name}.previous")


def _move(draft: pathlib.Path, target: pathlib.Path) -> None:
    """No system swaps two folders portably, so the old one steps aside until the new one is in."""
    if not (draft.is_dir() and target.is_dir()):
        os.replace(draft, target)
    elif not any(target.iterdir()):  # It may be the working directory, or a mount.
        for child in draft.iterdir():
            os.replace(child, target / child.name)
    else:
        try:
            os.replace(target, set_aside(target))
            os.replace(draft, target)
        finally:
            _settle(target)


def _settle(target: pathlib.Path) -> None:
    if not (old := set_aside(target)).exists():
        return
    if not target.exists():
        os.replace(old, target)
        return
    for child in old.iterdir():  # What a user has put there stays.
        if not (target / child.name).exists():
            os.replace(child, target / child.name)
    shutil.rmtree(old)


def recover(target: pathlib.Path) -> None:
    """Tidy up after a writer of `target` that was killed. No other may be writing it."""
    _settle(target)
    for draft in target.parent.glob(f"{glob.escape(_prefix(target))}*.partial"):
        shutil.rmtree(draft)
