"""Random observation spaces, with the leaves that RLlib's guesses go wrong on."""

import numpy as np
from gymnasium import spaces

LEAVES = [
    lambda: spaces.Box(-3, 5, (2,)),
    lambda: spaces.Box(50, 90, (3,), np.float64),
    lambda: spaces.Box(-1, 1, (128,)),
    lambda: spaces.Box(0, 9, (1,), np.int32),
    lambda: spaces.Box(0, 9, (2, 2), np.uint8),
    lambda: spaces.Box(-1, 1, ()),
    lambda: spaces.Discrete(4, start=-1),
    lambda: spaces.MultiDiscrete([2, 3], start=[1, -2]),
    lambda: spaces.MultiBinary(128),
]


def random_space(rng, depth=2):
    """The keys of a Dict are in no order."""
    if not depth or rng.random() < 0.2:
        return LEAVES[rng.integers(len(LEAVES))]()
    parts = [random_space(rng, depth - 1) for _ in range(rng.integers(1, 4))]
    if rng.random() < 0.3:
        return spaces.Tuple(parts)
    return spaces.Dict(list(zip(rng.permutation(list("xyz")).tolist(), parts, strict=False)))
