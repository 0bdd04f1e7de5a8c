"""Reading and recording demonstrations. `tf_action_dists.demonstrations` has the public names."""
