"""Action spaces, and the forms that their actions take. Nothing here imports TensorFlow."""

from .leaf import MAX_WIDTH, Kind, Leaf, check_width, describe, leaf, path_name, typeless_box
from .tree import (
    INNER,
    MAX_LEAVES,
    check_depth,
    check_size,
    children,
    holds,
    is_repeated,
    leaves,
    map_leaves,
    pack,
    unpack,
    walk,
)
