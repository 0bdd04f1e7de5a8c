"""The tests mostly build graphs and run each once or twice. This spares them needless work."""

import contextlib
import functools
import gc
import importlib.util
import os
import pathlib
from unittest import mock


def before_imports():
    # LLVM's passes make XLA's code faster, and change no result. They take most of a compilation.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    # Graphs are very many small objects, and the allocator that Ray ships for Linux is quicker at
    # those. Pytest's workers start after this.
    jemalloc = pathlib.Path(importlib.util.find_spec("ray").origin).parent / "core/libjemalloc.so"
    if jemalloc.exists():
        os.environ.setdefault("LD_PRELOAD", str(jemalloc))


def after_imports():
    import tensorflow as tf
    from ray.tune.utils.util import UtilMonitor
    from tensorflow.python.framework import op_def_library
    from tensorflow.python.util import tf_stack

    # TensorFlow words the error for a wrong dtype at each input of each op, before it checks.
    check = op_def_library._SatisfiesTypeConstraint
    op_def_library._SatisfiesTypeConstraint = lambda dtype, attr, param_name: (
        getattr(dtype, "as_datatype_enum", dtype) in attr.allowed_values.list.type
        or check(dtype, attr, param_name)
    )
    # An algorithm that stops waits for the thread that samples the machine's load to wake.
    UtilMonitor.__init__ = functools.partialmethod(UtilMonitor.__init__, delay=0.1)
    # TensorFlow records the Python stack at each op, only to quote it if that op fails.
    if not os.environ.get("TFAD_TEST_OP_STACKS"):
        tf_stack.extract_stack = functools.cache(tf_stack.extract_stack)
    tf.debugging.disable_traceback_filtering()
    gc.freeze()


@contextlib.contextmanager
def without_grappler():
    """Sessions and functions run their graphs as they were built."""
    import tensorflow as tf

    stock = tf.compat.v1.Session.__init__

    def construct(self, target="", graph=None, config=None):
        plain = tf.compat.v1.ConfigProto()
        plain.CopyFrom(config or plain)
        plain.graph_options.rewrite_options.disable_meta_optimizer = True
        stock(self, target, graph, plain)

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        with mock.patch.object(tf.compat.v1.Session, "__init__", construct):
            yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})
