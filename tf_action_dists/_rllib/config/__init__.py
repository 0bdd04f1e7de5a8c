"""What `configure` stores in a config, and how it checks and translates the fields of RLlib's."""
