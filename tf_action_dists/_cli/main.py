"""The entry point. Nothing heavy is imported here, so `--help` is instant."""

from __future__ import annotations

import importlib
import io
import os
import sys
from collections.abc import Sequence

from .arguments import parse
from .local_ray import LOOPBACK, NO_REPORTS
from .text import Failed, shown


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(argv)
    is_local = not getattr(args, "ray_address", None)
    os.environ.update(LOOPBACK if is_local else NO_REPORTS, TF_USE_LEGACY_KERAS="1")
    sys.path.append(os.getcwd())  # The module of an env or a wrapper may lie in this folder.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return importlib.import_module(f"{__package__}.{args.command}").run(args)
    except Failed:
        return 1
    except (ValueError, OSError, ImportError) as error:
        print(f"tf-action-dists: error: {shown(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
