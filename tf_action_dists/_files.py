"""Write files and folders so that none is ever left half written."""

from __future__ import annotations

import contextlib
import errno
import os
import pathlib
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
        scratch = tempfile.TemporaryDirectory(".partial", ".", target.parent)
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


def _move(draft: pathlib.Path, target: pathlib.Path) -> None:
    """No system swaps two folders portably, so an existing one is updated file by file."""
    if draft.is_dir() and target.is_dir():
        for child in draft.iterdir():
            _move(child, target / child.name)
    else:
        os.replace(draft, target)
