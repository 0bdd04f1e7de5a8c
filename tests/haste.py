"""The tests mostly build graphs, of very many small objects. This spares them needless work."""

import functools
import gc
import os


def collect_less_often():
    gc.set_threshold(20_000)


def skip_op_stacks():
    """TensorFlow records the Python stack at each op, only to quote it if that op fails."""
    if os.environ.get("TFAD_TEST_SKIP_OP_STACKS"):
        from tensorflow.python.util import tf_stack

        tf_stack.extract_stack = functools.cache(tf_stack.extract_stack)
