"""Hypothesis strategies."""

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

_shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
_starts = st.integers(-5, 5)
_leaves = st.one_of(
    st.builds(lambda n, start: spaces.Discrete(n, start=start), st.integers(1, 4), _starts),
    st.builds(
        lambda s, start: spaces.MultiDiscrete(
            np.full((*s, 2), [2, 3]), start=np.full((*s, 2), start)
        ),
        _shapes,
        _starts,
    ),
    st.builds(spaces.MultiBinary, st.integers(1, 3)),
    st.builds(lambda s, low: spaces.Box(low, low + 3, s, np.int16), _shapes, _starts),
    st.builds(
        lambda s, low, high: spaces.Box(low, high, s),
        _shapes,
        st.sampled_from([-np.inf, -2.0]),
        st.sampled_from([0.5, np.inf]),
    ),
)
action_spaces = st.recursive(
    _leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("zab"), inner, min_size=1).map(lambda d: spaces.Dict(**d))
    ),
    max_leaves=4,
)
