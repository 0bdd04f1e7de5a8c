"""`--ray-address`: join a cluster that exists, and put the runners there."""

from __future__ import annotations

import contextlib
import logging
import socket
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

_PATIENCE = 10  # seconds, for an answer from the head or from a runner


@contextlib.contextmanager
def joined(address: str) -> Iterator[None]:
    """It leaves the cluster running."""
    if address != "auto":
        _reach(address)
    import ray

    variables = {"env_vars": {"TF_USE_LEGACY_KERAS": "1"}}
    ray.init(address, log_to_driver=False, logging_level=logging.ERROR, runtime_env=variables)
    try:
        yield
    finally:
        ray.shutdown()


def _reach(address: str) -> None:
    """Ray would go on trying for many minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not (host and port.isdecimal() and int(port) < 2**16):
        raise ValueError(
            f"--ray-address takes HOST:PORT or auto, not {address!r}. Run the command on a machine "
            "of the cluster."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _PATIENCE).close()
    except OSError as error:
        raise ConnectionError(f"No Ray cluster answers at {address}: {error}") from None


def place(config: AlgorithmConfig, wanted: int | None, envs: int) -> str:
    """Give each runner a CPU, which spreads them over the nodes. Say what has been chosen."""
    import ray

    free = int(ray.available_resources().get("CPU", 0)) - (config.evaluation_num_env_runners or 0)
    runners = max(min(free, envs), 1) if wanted is None else wanted
    if runners > free:  # Ray would wait for ever.
        raise ValueError(
            f"Each of {runners} runners needs a CPU, but the cluster has {max(free, 0)} free."
        )
    config.env_runners(num_env_runners=runners, num_cpus_per_env_runner=1)
    config.fault_tolerance(env_runner_health_probe_timeout_s=_PATIENCE)
    nodes = sum(node["Alive"] for node in ray.nodes())
    return f"Sampling with {runners} runner{'s' * (runners != 1)}, in a cluster of {nodes}."
