"""The action distributions: thin classes over `_numerics`, a file for each."""
