"""Makes Ray 0.8.5 restore its checkpoints correctly on TensorFlow 2.10. `hooks` applies the patches."""
