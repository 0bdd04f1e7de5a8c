"""Action spaces, and the forms that their actions take. Nothing here imports TensorFlow."""

from .leaf import Kind, Leaf, check_width, describe, leaf, path_name, typeless_box
from .tree import children, leaves, map_boxes, pack, unpack, walk
