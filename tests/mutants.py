"""Run tests on an altered copy of the source, to show that they notice."""

import concurrent.futures
import pathlib
import shutil
import subprocess
import sys
import tempfile

ROOT = pathlib.Path(__file__).parents[1]


def fails(label, edit, *arguments):
    """Whether pytest fails with these arguments once `edit` has been called on the copy's root."""
    with tempfile.TemporaryDirectory() as folder:
        root = pathlib.Path(folder, "copy")
        shutil.copytree(ROOT, root, ignore=shutil.ignore_patterns(".*", "runs", "build"))
        edit(root)
        command = [sys.executable, "-m", "pytest", "-n0", "-xq", "--tb=no", *arguments]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    failure = next((line for line in done.stdout.splitlines() if line.startswith("FAILED")), "")
    words = {0: "the tests PASS", 1: "a test fails"}.get(done.returncode, "the tests DO NOT RUN")
    print(f"{label}, {words}. {failure[7:167]}", flush=True)
    return done.returncode == 1


def all_fail(check, names):
    """Check the names that hold a word of the command line, or all of them."""
    chosen = [name for name in names if any(word in name for word in sys.argv[1:] or [""])]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return set(pool.map(check, chosen)) == {True}
