"""Run Python in a fresh process, with no Keras chosen for it."""

import os
import subprocess
import sys
import textwrap


def environment(**variables):
    return {k: v for k, v in os.environ.items() if k != "TF_USE_LEGACY_KERAS"} | variables


def python(*arguments, cwd=None, check=True, **variables):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment(**variables),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    return done


def script(code, *arguments, cwd=None):
    code = "import tests.haste\n" + textwrap.dedent(code)
    return python("-c", code, *arguments, cwd=cwd).stdout
