"""What `picks=` and `for_each=` need from RLlib: fixed spaces, a network, and other sizes."""
