"""A sampler that steps all of a runner's envs with one call of the agent."""
