"""Keep V-trace from running across the end of a trajectory.

RLlib cuts a batch into rows of one length, and stops a trace only where an episode terminates. So
a step's return would go on with another agent's steps, the next episode's, or padding.
"""

from __future__ import annotations

import numpy as np
import tree

from ..types import Policy, SampleBatch

_IDS = (SampleBatch.EPS_ID, SampleBatch.UNROLL_ID, SampleBatch.AGENT_INDEX)


def closed(policy: Policy, given: SampleBatch) -> SampleBatch:
    """A copy in which each trajectory terminates, with the value of the rest in its last reward."""
    if given.zero_padded:
        return given
    batch = given.copy(shallow=True)
    batch.set_get_interceptor(None)
    rows, lengths = len(batch[SampleBatch.REWARDS]), batch.get(SampleBatch.SEQ_LENS)
    if policy.config["vtrace"]:
        is_last = np.arange(rows) == rows - 1
        for ids in (batch[name] for name in _IDS if name in batch):
            is_last[:-1] |= ids[1:] != ids[:-1]
        if policy.is_recurrent() and lengths is not None:
            is_last[np.cumsum(lengths) - 1] = True
        rest = is_last * policy.config["gamma"] * batch[SampleBatch.VALUES_BOOTSTRAPPED]
        batch[SampleBatch.REWARDS] = (batch[SampleBatch.REWARDS] + rest).astype(np.float32)
        batch[SampleBatch.TERMINATEDS] = is_last | batch[SampleBatch.TERMINATEDS].astype(bool)
    if policy.is_recurrent():
        return batch
    # RLlib would fill the last row with steps of zeros, and learn from them. The first ones recur.
    if missing := -rows % policy.config["rollout_fragment_length"]:
        index = np.arange(rows + missing) % rows
        columns = {name: x for name, x in batch.items() if name != SampleBatch.INFOS}
        batch = SampleBatch(tree.map_structure(lambda x: x[index], columns), _is_training=True)
        batch.num_grad_updates = given.num_grad_updates
    batch.zero_padded = True
    return batch
