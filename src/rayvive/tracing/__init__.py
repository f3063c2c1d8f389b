"""Turn a user's model class into a step graph, by running it once on the real framework."""
