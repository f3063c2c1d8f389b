"""Runs step graphs in torch, with gradients and on any device. Nothing here knows of Ray."""
