"""What `configure(fast=True)` adds: a sampler that acts in batches, and cheaper, compiled calls."""
