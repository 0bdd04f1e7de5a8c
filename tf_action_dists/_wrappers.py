"""Gymnasium wrappers that are named as text, such as `minigrid.wrappers.ImgObsWrapper`."""

from __future__ import annotations

import ast
import inspect
import pkgutil
from collections.abc import Callable, Sequence

import gymnasium as gym

_FRAMES = 4  # A wrapper that needs a `stack_size` gets this one, unless the text gives it.


class UnfitWrapper(ValueError):
    """Unlike a failure to make the env, it is sure to happen on the runners too."""


class _WordsAsText(ast.NodeTransformer):
    """A shell takes the quotes out of `FilterObservation(["image"])`."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(node.id)


def _literal(node: ast.expr) -> object:
    return ast.literal_eval(_WordsAsText().visit(node))


def parse(text: str) -> Callable[[gym.Env], gym.Env]:
    """Read `module.Class` or `module.Class(arguments)`, and import the module."""
    name, bracket, rest = text.strip().partition("(")
    try:
        call = ast.parse(f"call({rest if bracket else ')'}", mode="eval").body
        if not isinstance(call, ast.Call):
            raise ValueError("it goes on after its arguments")
        args = list(map(_literal, call.args))
        kwargs = {str(each.arg): _literal(each.value) for each in call.keywords}
        signature = inspect.signature(wrapper := pkgutil.resolve_name(name.strip()))
        size = signature.parameters.get("stack_size")
        if size is not None and size.default is size.empty and not args:
            kwargs.setdefault("stack_size", _FRAMES)
        signature.bind(None, *args, **kwargs)
    except (AttributeError, ImportError, SyntaxError, TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot use the wrapper {text!r}: {error}. Write it as module.Class, or as "
            "module.Class(arguments)."
        ) from None

    def wrap(env: gym.Env) -> gym.Env:
        try:
            return wrapper(env, *args, **kwargs)
        except Exception as error:  # Gymnasium's wrappers check their env with assertions.
            cause = f"{type(error).__name__}: {error}"
            raise UnfitWrapper(f"The wrapper {text!r} does not fit the env ({cause}).") from error

    return wrap


def wrapped(make: Callable[[], gym.Env], wrappers: Sequence[str]) -> gym.Env:
    """The wrappers are imported first, since a package registers its envs when it is imported."""
    steps = list(map(parse, wrappers))
    env = make()
    for wrap in steps:
        env = wrap(env)
    return env
