"""Pure tensor functions. Nothing here knows a Gymnasium space or an RLlib class."""
