import os

from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

# RLlib switches TensorFlow's v2 behaviour off if it is the first to import it. The suite runs
# with TensorFlow first; test_import_order.py runs part of it again the other way round.
if os.environ.get("TFAD_TEST_RLLIB_FIRST"):
    import ray.rllib  # noqa: F401
else:
    import tensorflow  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
