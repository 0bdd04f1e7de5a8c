"""The `tf-action-dists` command."""
