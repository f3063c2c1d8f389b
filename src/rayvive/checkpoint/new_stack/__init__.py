"""The checkpoints of RLlib's new API stack, from Ray 2.6. docs/loading.md has their layouts."""
