"""Action spaces, and the forms that their actions take. Nothing here imports TensorFlow."""

from .leaf import MAX_WIDTH, Kind, Leaf, check_width, describe, leaf, path_name, typeless_box
from .tree import (
    MAX_LEAVES,
    check_depth,
    check_size,
    children,
    is_repeated,
    leaves,
    map_leaves,
    pack,
    unpack,
    walk,
)
