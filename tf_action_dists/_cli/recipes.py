"""What the training commands share about configs."""

from __future__ import annotations

from typing import Any

# A clone's spread is narrow. At the recipe's rate, one update moved a Hopper clone by 58 nats.
FINE_TUNING_RATE = 1e-4


def build(config: Any) -> Any:
    return config.build_algo() if hasattr(config, "build_algo") else config.build()  # Ray 2.40
