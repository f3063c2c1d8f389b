"""Rebuilt Ray wheels: building them in Docker, auditing and publishing them."""
