"""Tracing a TensorFlow model."""
