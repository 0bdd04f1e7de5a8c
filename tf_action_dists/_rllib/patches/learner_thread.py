"""End the learner threads of APPO and IMPALA when the algorithm stops.

RLlib leaves them waiting for a batch for ever, and they hold the policy and its graph.
"""

from __future__ import annotations

import queue
import sys
import threading

_PATIENCE = 60  # seconds, for an update that is under way


def stop(learner: threading.Thread) -> None:
    threads = [
        thread
        for thread in threading.enumerate()
        if getattr(thread, "multi_gpu_learner_thread", thread) is learner
    ]
    for thread in threads:  # A hook such as pytest's would report their exit as a failure.
        vars(thread).update(stopped=True, _invoke_excepthook=lambda _: None)
    for waited_on in (x for x in vars(learner).values() if isinstance(x, queue.Queue)):
        # These two are the hooks for a Queue's subclasses. Now any reader wakes and exits quietly.
        with waited_on.not_empty:
            vars(waited_on).update(_qsize=lambda: 1, _get=sys.exit)
            waited_on.not_empty.notify_all()
    for thread in threads:
        thread.join(_PATIENCE)
