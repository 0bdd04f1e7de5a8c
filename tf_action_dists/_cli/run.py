"""What the training commands share: a quiet terminal, signals, and the report of a failure."""

from __future__ import annotations

import contextlib
import os
import pathlib
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from tqdm import tqdm

from . import cluster
from .local_ray import local_ray
from .outputs import Outputs
from .text import Failed, shown

_STOPS = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGXCPU SIGBREAK"
_PACKAGE = pathlib.Path(__file__).parents[1]


class Ruined(Exception):
    """The run cannot go on to a useful result. The message says all that is needed."""


class Stop:
    """The signal that asks the run to end, or 0. A second one raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.signal, self.is_patient = 0, False
        numbers = [getattr(signal, name) for name in _STOPS.split() if hasattr(signal, name)]
        self._before = {number: signal.getsignal(number) for number in numbers}
        if self._before.get(getattr(signal, "SIGHUP", 0)) == signal.SIG_IGN:  # under nohup
            del self._before[signal.SIGHUP]

    def _on_signal(self, number: int, _: Any) -> None:
        is_repeat, self.signal = bool(self.signal), self.signal or number
        if is_repeat or not self.is_patient:
            raise KeyboardInterrupt

    def listen(self) -> None:
        for number in self._before:
            signal.signal(number, self._on_signal)

    @contextlib.contextmanager
    def withheld(self) -> Iterator[None]:
        """Processes that start meanwhile never get these signals, and end with this one.

        Ray ends this process at once if a signal to the whole group has ended its own. It sees to
        Ctrl-C itself.
        """
        if not hasattr(signal, "pthread_sigmask"):  # Windows
            yield
            return
        before = signal.pthread_sigmask(signal.SIG_BLOCK, self._before.keys() - {signal.SIGINT})
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def restore(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @property
    def exit_code(self) -> int:
        return 128 + self.signal if self.signal else 0


class Terminal(NamedTuple):
    file: TextIO  # the real standard error

    def bar(self, steps: int) -> tqdm:
        return tqdm(total=steps, unit="step", file=self.file, dynamic_ncols=True)


@contextlib.contextmanager
def quiet(log: str | pathlib.Path = os.devnull) -> Iterator[Terminal]:
    """Send standard error to `log`, C++ messages too."""
    sys.stderr.flush()
    with open(os.dup(2), "w", buffering=1) as terminal, open(log, "a") as file:
        if terminal.isatty():
            print("Loading TensorFlow and RLlib...", file=terminal)
        os.dup2(file.fileno(), 2)
        try:
            yield Terminal(terminal)
        finally:
            with contextlib.suppress(OSError):  # a full disk
                sys.stderr.flush()
            os.dup2(terminal.fileno(), 2)


@contextlib.contextmanager
def warnings_shown(terminal: TextIO) -> Iterator[None]:
    """Show this package's, once each, which would otherwise lie unread in the log."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    ours = [w for w in caught if pathlib.Path(w.filename).is_relative_to(_PACKAGE)]
    for message in dict.fromkeys(str(w.message) for w in ours if w.category is UserWarning):
        print(f"warning: {shown(message)}", file=terminal)
    for each in caught:
        warnings.showwarning(each.message, each.category, each.filename, each.lineno)


@contextlib.contextmanager
def running(outputs: Outputs, address: str | None = None) -> Iterator[tuple[Terminal, Stop]]:
    """Ray and a log. It gives the terminal, and the state of the signals.

    Once the caller has something to lose, it sets `stop.is_patient` and polls `stop.signal`.
    """
    stop = Stop()
    try:
        stop.listen()
        with quiet(outputs.log) as terminal, contextlib.ExitStack() as stack:
            with stop.withheld():
                stack.enter_context(cluster.joined(address) if address else local_ray())
                stop.listen()  # Ray has put in handlers of its own, which abort
            yield terminal, stop
    except Exception as error:
        _report(error, outputs)
        raise Failed from error
    finally:
        stop.restore()


def _report(error: Exception, outputs: Outputs) -> None:
    trace = "".join(traceback.format_exception(error))
    with contextlib.suppress(OSError), outputs.log.open("a", errors="backslashreplace") as log:
        log.write(trace)
    if isinstance(error, (ValueError, OSError, ImportError)) and not outputs.has_begun:
        outputs.discard()
        raise error  # a mistake in the arguments
    if not isinstance(error, (Ruined, FloatingPointError)):
        print(*map(shown, trace.splitlines()), sep="\n", file=sys.stderr)
    print(f"tf-action-dists: error: {shown(error)}", file=sys.stderr)
    if outputs.has_begun:
        print(f"The checkpoint holds the last sound weights.\n{outputs}", file=sys.stderr)
    print(f"Log:        {shown(outputs.log)}", file=sys.stderr)
