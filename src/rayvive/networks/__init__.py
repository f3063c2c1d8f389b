"""RLlib's built-in networks and algorithms, written as step graphs. `build.build_policy` is the entry."""
