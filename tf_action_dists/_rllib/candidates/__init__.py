"""What `picks=` and `for_each=` need from RLlib: spaces of a fixed size, and a network."""
