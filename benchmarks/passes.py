"""Count what the learn steps of `lower.py` cost once they are compiled for an H200.

It needs `jax[cuda12]`, but no GPU. See docs/performance.md.
"""

from __future__ import annotations

import json
import math
import os
import pathlib
import re
import sys

import numpy as np

ROWS = 262_144
CASES = {"squashed_gaussian_17": 17, "beta_17": 17}  # Each has the size of its action.
SPECIAL = r"= (\S+) (?:log|log-plus-one|exponential|tanh|sine)\("
H200 = """
gpu_device_info {
  threads_per_block_limit: 1024  threads_per_warp: 32  threads_per_core_limit: 2048
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  memory_bandwidth: 4800000000000  l2_cache_size: 52428800  device_memory_size: 150000000000
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 }
}
platform_name: "CUDA"  device_description_str: "NVIDIA H200"  dnn_version_info { major: 9 minor: 8 }
"""


def compiled(program: str) -> str:
    """Give the optimised HLO of a StableHLO program."""
    import jax
    from jax._src import compiler
    from jax._src.interpreters import mlir
    from jax._src.lib import xla_client
    from jax.experimental import topologies

    jax.devices()  # This loads the CUDA plugin.
    (card,) = topologies.get_topology_desc("", "cuda", target_config=H200, topology="1x1x1").devices
    options = compiler.get_compile_options(1, 1, np.array([[card]]))
    with mlir.make_ir_context():
        module, devices = mlir.ir.Module.parse(program), xla_client.DeviceList((card,))
        return card.client.compile(module, devices, options).hlo_modules()[0].to_string()


def numbers_in(types: list[str]) -> int:
    shapes = re.findall(r"\[([\d,]+)\]", "".join(types))
    return sum(math.prod(map(int, shape.split(","))) for shape in shapes)


def count(hlo: str) -> tuple[int, int, int]:
    """Count the kernels, the numbers that they move, and the special functions that they take."""
    bodies = dict(re.findall(r"^%?([\w.]+) [^\n]*\{\n(.*?)^\}", hlo, re.DOTALL | re.MULTILINE))
    kernels = re.findall(r"= (\S.*?) fusion\(.*?calls=%?([\w.]+)", hlo[hlo.index("ENTRY") :])
    code = "".join(bodies[name] for _, name in kernels)
    moved = [*(output for output, _ in kernels), *re.findall(r"= (\S+) parameter", code)]
    return len(kernels), numbers_in(moved), numbers_in(re.findall(SPECIAL, code))


def main(folder: str) -> None:
    os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
    print("| Learn step | Library | Kernels | Passes | Special functions |\n|---|---|---|---|---|")
    for entry in json.loads(np.load(pathlib.Path(folder, "programs.npz"))["index"].item()):
        if entry["job"] == "learn" and (size := CASES.get(case := entry["case"])):
            for library, program in entry["programs"][str(ROWS)].items():
                kernels, *totals = count(compiled(program))
                passes, special = (total / ROWS / size for total in totals)
                print(f"| {case} | {library} | {kernels} | {passes:.0f} | {special:.0f} |")


if __name__ == "__main__":
    main(sys.argv[1])
