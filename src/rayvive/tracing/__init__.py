"""From a user's model class to a step graph, by running it once on the real framework."""
