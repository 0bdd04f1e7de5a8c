"""Heads whose leaves depend on each other: `given`, `only_if`, "autoregressive" and OneOf."""
