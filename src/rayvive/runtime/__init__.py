"""Acting with a policy, storing it and exporting it. Nothing here knows of checkpoints."""
