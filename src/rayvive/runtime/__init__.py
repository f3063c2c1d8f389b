"""Acting with a policy, storing it, and replaying a recording. Knows nothing of checkpoints."""
