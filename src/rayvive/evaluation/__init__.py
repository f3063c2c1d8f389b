"""Playing seeded episodes, in this process or as Ray tasks. Only `remote` needs Ray."""
