"""What the training commands share: a quiet terminal, signals, and the report of a failure."""

from __future__ import annotations

import contextlib
import os
import pathlib
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from tqdm import tqdm

from .local_ray import local_ray
from .outputs import Outputs
from .text import shown

_STOPS = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGXCPU SIGBREAK"


class Ruined(Exception):
    """The run cannot go on to a useful result. The message says all that is needed."""


class Failed(Exception):
    """A run has ended badly, and has said so."""


class Stop:
    """The signal that asks the run to end, or 0. A second one raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.signal, self.is_patient = 0, False
        numbers = [getattr(signal, name) for name in _STOPS.split() if hasattr(signal, name)]
        self._before = {number: signal.getsignal(number) for number in numbers}
        if self._before.get(getattr(signal, "SIGHUP", 0)) == signal.SIG_IGN:  # under nohup
            del self._before[signal.SIGHUP]

    def _handle(self, number: int, _: Any) -> None:
        is_repeat, self.signal = bool(self.signal), self.signal or number
        if is_repeat or not self.is_patient:
            raise KeyboardInterrupt

    def listen(self) -> None:
        for number in self._before:
            signal.signal(number, self._handle)

    def restore(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @property
    def exit_code(self) -> int:
        return 128 + self.signal if self.signal else 0


@contextlib.contextmanager
def _quiet(log: pathlib.Path) -> Iterator[TextIO]:
    """Send standard error to `log`, C++ messages too, and give the real one for progress."""
    sys.stderr.flush()
    with open(os.dup(2), "w") as terminal, log.open("a") as file:
        print("Loading TensorFlow and RLlib...", file=terminal, flush=True)
        os.dup2(file.fileno(), 2)
        try:
            yield terminal
        finally:
            with contextlib.suppress(OSError):  # a full disk
                sys.stderr.flush()
            os.dup2(terminal.fileno(), 2)


@contextlib.contextmanager
def running(outputs: Outputs) -> Iterator[tuple[Callable[[int], Any], Stop]]:
    """A local Ray and a log. It gives a maker of progress bars, and the state of the signals.

    Once the caller has something to lose, it sets `stop.is_patient` and polls `stop.signal`.
    """
    stop = Stop()
    try:
        stop.listen()
        with _quiet(outputs.log) as terminal, local_ray():
            stop.listen()  # Ray has put in handlers of its own, which abort
            yield (lambda n: tqdm(total=n, unit="step", file=terminal, dynamic_ncols=True)), stop
    except Exception as error:
        _report(error, outputs)
        raise Failed from error
    finally:
        stop.restore()


def _report(error: Exception, outputs: Outputs) -> None:
    trace = "".join(traceback.format_exception(error))
    with contextlib.suppress(OSError), outputs.log.open("a", errors="backslashreplace") as log:
        log.write(trace)
    has_begun = outputs.checkpoint.exists()
    if isinstance(error, (ValueError, OSError)) and not has_begun:
        raise error  # a mistake in the arguments
    if not isinstance(error, (Ruined, FloatingPointError)):
        print(*map(shown, trace.splitlines()), sep="\n", file=sys.stderr)
    print(f"tf-action-dists: error: {shown(error)}", file=sys.stderr)
    if has_begun:
        print(f"The checkpoint holds the last sound weights.\n{outputs}", file=sys.stderr)
    print(f"Log:        {shown(outputs.log)}", file=sys.stderr)
