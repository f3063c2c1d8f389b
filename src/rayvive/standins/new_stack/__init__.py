"""Stand-ins for the new API stack: what a user's `TorchRLModule`, catalog or encoder is built on."""
