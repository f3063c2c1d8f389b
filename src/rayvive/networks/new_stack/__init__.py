"""The RLModules and connectors of RLlib's new API stack, as step graphs."""
