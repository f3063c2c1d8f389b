"""Playing seeded episodes and reporting their returns, in this process, in workers or as Ray tasks."""
