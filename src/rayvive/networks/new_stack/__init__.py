"""The RLModules and connectors of RLlib's new API stack, as step graphs.

Start with `build.build_module`.
"""
