"""A user's families and distribution classes, in a form that a config can hold as plain data.

Remote runners and restores get them from there. As for any class that Ray sends, one that can be
imported is stored by its path, and any other whole. Unpickling it here, and not as a part of the
checkpoint, lets a failure name the class.
"""

from __future__ import annotations

import base64

from ray import cloudpickle

from ..._families import REGISTERED

Stored = list[str]  # the class's path, and its pickle in base 64

# Unpickling a class in the process that defined it would overwrite its methods with copies.
_loaded: dict[str, type] = {}


def store(cls: type, own: dict[str, Stored], name: str | None = None) -> str:
    """Add the class to `own`, and return the name that it goes by."""
    path, pickled = f"{cls.__module__}.{cls.__qualname__}", cloudpickle.dumps(cls)
    name, text = name or path, base64.b64encode(pickled).decode()
    while not name.isidentifier() and name in own and _loaded.get(own[name][1]) is not cls:
        name += "'"  # one function may have made several classes
    own[name], _loaded[text] = [path, text], cls
    return name


def load(name: str, stored: Stored) -> type:
    path, text = stored
    try:
        if text not in _loaded:
            _loaded[text] = cloudpickle.loads(base64.b64decode(text))
    except (ImportError, AttributeError) as error:
        if name in REGISTERED:  # the family has moved
            return REGISTERED[name]
        remedy = f", or register it as {name!r}" if name.isidentifier() else ""
        raise ImportError(
            f"This policy needs your class {path}, which cannot be loaded here ({error}). Make it "
            f"importable in every process{remedy}."
        ) from error
    return _loaded[text]
