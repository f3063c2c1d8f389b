"""The converted agent: a JSON manifest, and one ONNX step graph for each policy."""
