"""Trace a TensorFlow model and convert it with tf2onnx. Start with `trace.trace`."""
