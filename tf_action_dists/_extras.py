"""Import a library that only one of the package's extras installs."""

from __future__ import annotations

import importlib
from types import ModuleType


def missing(what: str, library: str, extra: str) -> ImportError:
    return ImportError(f'{what} needs {library}. Run: pip install "tf-action-dists[{extra}]"')


def require(module: str, extra: str, what: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing(what, error.name or module, extra) from error
