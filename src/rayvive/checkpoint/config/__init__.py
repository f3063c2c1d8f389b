"""Finding, merging and checking the config of a checkpoint."""
