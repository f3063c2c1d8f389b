"""Build the model that RLlib's catalog would have built."""
