"""Stubs for what old model files import from Ray, and the import hook that serves them."""
