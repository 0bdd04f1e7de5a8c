"""Start a Ray that talks to this machine alone."""

from __future__ import annotations

import contextlib
import logging
import os
import pathlib
import site
import tempfile
from collections.abc import Iterator

# Ray reads these when it is imported, which an env's module or a recording's space may cause.
NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0"}
LOOPBACK = {**NO_REPORTS, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # Any system binds 127.0.0.1.


def loopback_environment(home: str) -> dict[str, str]:
    """Variables to set before importing Ray, given an empty folder that stands in for home.

    Even with usage reports off, Ray asks cloud metadata services where it runs, unless
    ~/ray_bootstrap_config.yaml exists.
    """
    pathlib.Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": home,
        "USERPROFILE": home,
        "PYTHONUSERBASE": site.getuserbase(),  # packages under the real home stay importable
        **LOOPBACK,
    }


def _end_ray() -> None:
    """Its processes hold nothing to save and may be deaf to SIGTERM, and Ray would wait on each."""
    import psutil
    import ray

    agents = []  # which would outlive a killed raylet by a minute, trying to report it
    if node := ray._private.worker._global_node:
        kill = node.kill_all_processes
        node.kill_all_processes = lambda **given: kill(**given | {"allow_graceful": False})
        for _, process in node.live_processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                agents += psutil.Process(process.pid).children()
    ray.shutdown()
    for agent in agents:
        with contextlib.suppress(psutil.NoSuchProcess):
            agent.kill()


@contextlib.contextmanager
def local_ray(num_cpus: int = 1) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as home:
        real = {key: os.environ.get(key) for key in ("HOME", "USERPROFILE")}
        # Only Ray's own services keep the scratch home. Its workers run the user's env.
        for_workers = {key: value or os.path.expanduser("~") for key, value in real.items()}
        # Ray writes its token under the home folder, where the workers would then not find it.
        token = os.path.join(home, ".ray", "auth_token")
        for_workers["RAY_AUTH_TOKEN_PATH"] = os.environ.get("RAY_AUTH_TOKEN_PATH", token)
        os.environ.update(loopback_environment(home), TF_USE_LEGACY_KERAS="1")
        try:
            import ray
            import ray.rllib  # fixes the folder for ray_results, while home is the scratch one

            ray.init(
                address="local",
                num_cpus=num_cpus,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                object_store_memory=2**28,
                runtime_env={"env_vars": for_workers},
            )
        finally:
            for key, value in real.items():
                if value is None:
                    del os.environ[key]
                else:
                    os.environ[key] = value
        try:
            yield
        finally:
            _end_ray()
