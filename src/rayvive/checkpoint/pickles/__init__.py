"""Pickles as data: `machine` parses one into an inert tree, and the other modules read that tree."""
