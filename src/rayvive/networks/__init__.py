"""Rebuild RLlib's built-in networks as step graphs, and fill them with a checkpoint's weights.

Start with `build.build_policy`. `algorithms` has the heads of each algorithm, and `catalog` picks the
model.
"""
