"""A policy in `policy.json` and `arrays.npz`, which any Python opens without unpickling."""

from __future__ import annotations

import json
import pathlib
import zipfile
from typing import Any, NamedTuple

import numpy as np

from ... import _runs, migrate
from ..._families import REGISTERED
from ..config import own_classes
from ..config.settings import KEY
from ..types import Config
from . import plain_data
from .state import PYTHON_CHECK

_ARRAYS = "arrays.npz"
# Acting may depend on these fields, whatever they hold.
_FOR_ACTING = ("model", "policy_model_config", "q_model_config", "exploration_config", KEY)
_FOR_THE_ENV = ("env", "env_config")
_LEFT_OUT = ("policy_spec", "checkpoint_version", KEY, PYTHON_CHECK)
_SIMPLE = {"$float", "$path", "$tuple", "$set", "$dict"}


def _is_simple(value: object) -> bool:
    (trial := plain_data.Writer())(value)
    return trial.tags <= _SIMPLE


def write(folder: pathlib.Path, state: Config) -> None:
    """It leaves out what only training needs, such as optimizers, callbacks and the buffer."""
    spec, encode = state["policy_spec"], plain_data.Writer()
    config, cls = spec["config"], spec["policy_class"]
    own = {
        name: own_classes.load(name, x) for name, x in config.get(KEY, {}).get("own", {}).items()
    }
    simple = {k: v for k, v in config.items() if k in _FOR_ACTING or _is_simple(v)}
    simple |= {
        KEY: config.get(KEY, {}) | {"own": {}},
        "policies": dict.fromkeys(config["policies"]),
    }
    rest = {k: v for k, v in state.items() if k not in _LEFT_OUT}
    document = {
        "python": migrate.python_version(),
        "class": vars(cls).get("_adapted_from", cls),
        "own_classes": own,
        "observation_space": spec["observation_space"],
        "action_space": spec["action_space"],
        "config": simple,
        "env": {key: config[key] for key in _FOR_THE_ENV},
        "state": rest | {KEY: {**state[KEY], "variables": {}}},
    }
    text = json.dumps(encode(document), indent=1, allow_nan=False)
    np.savez(folder / _ARRAYS, **encode.arrays)  # type: ignore[arg-type]
    (folder / _runs.PLAIN_FILE).write_text(text, "utf-8")


class Document(NamedTuple):
    """Each section is decoded only when it is asked for, since that may import a user's module."""

    file: pathlib.Path
    sections: Config
    arrays: dict[str, np.ndarray]

    def __call__(self, *keys: str) -> Any:
        found = self.sections
        try:
            for key in keys:
                found = found[key]
            return plain_data.read(found, self.arrays)
        except plain_data.NeedsPickle:
            raise
        except (KeyError, TypeError) as error:
            raise ValueError(f"{self.file} is damaged: {error!r}") from error
        except ValueError as error:
            raise ValueError(f"Cannot load {self.file}. {error}") from error

    def own_classes(self) -> dict[str, own_classes.Stored]:
        """A family that has moved is found under its registered name."""
        own: dict[str, own_classes.Stored] = {}
        for name in self.sections["own_classes"]:
            try:
                cls = self("own_classes", name)
            except ValueError:
                if name not in REGISTERED:
                    raise
                cls = REGISTERED[name]
            own_classes.store(cls, own, name)
        return own


def read(folder: pathlib.Path) -> Document:
    file = folder / _runs.PLAIN_FILE
    try:
        with np.load(folder / _ARRAYS) as arrays:
            return Document(file, json.loads(file.read_bytes()), dict(arrays))
    except (EOFError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"{folder} is damaged: {error}") from error
