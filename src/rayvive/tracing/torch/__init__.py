"""Tracing a torch model."""
