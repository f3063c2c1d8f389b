"""Fine-tuning a Ray 0.8.5 agent under today's PPO: the return, and the time of a training step."""
