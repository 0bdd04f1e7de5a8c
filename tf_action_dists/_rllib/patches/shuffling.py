"""Honour `shuffle_batch_per_epoch` in a `tf` policy, where RLlib loops over the minibatches.

RLlib's graph path cuts the batch once, and shuffles only the order of the pieces. A minibatch is
then a stretch of one episode, whose steps are near copies of each other. `tf2` shuffles the rows.
"""

from __future__ import annotations

from typing import Any

from ..types import Policy, SampleBatch


class Shuffled(Policy):
    _unshuffled: SampleBatch | None = None
    _left_in_epoch = 0

    def load_batch_into_buffer(self, batch: SampleBatch, buffer_index: int = 0) -> int:
        # The steps of a recurrent policy must stay in their sequences.
        can_shuffle = SampleBatch.SEQ_LENS not in batch and buffer_index == 0
        is_wanted = self.config["shuffle_batch_per_epoch"] and can_shuffle
        is_cut = len(batch) > self.config["minibatch_size"]
        self._unshuffled, self._left_in_epoch = batch if is_wanted and is_cut else None, 0
        return super().load_batch_into_buffer(batch, buffer_index)

    def learn_on_loaded_batch(self, offset: int = 0, buffer_index: int = 0) -> Any:
        if (batch := self._unshuffled) is not None:
            if not self._left_in_epoch:
                self._left_in_epoch = len(batch) // self.config["minibatch_size"]
                super().load_batch_into_buffer(batch.copy(shallow=True).shuffle(), buffer_index)
            self._left_in_epoch -= 1
        return super().learn_on_loaded_batch(offset, buffer_index)
