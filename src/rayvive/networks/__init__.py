"""The networks that old releases built, written as step graphs. `assemble.build_policy` is the way in."""
