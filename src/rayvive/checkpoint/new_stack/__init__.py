"""The checkpoints of RLlib's new API stack, from Ray 2.6. docs/new-api-stack.md has their layouts."""
