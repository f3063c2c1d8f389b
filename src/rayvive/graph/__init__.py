"""The step graph, and the pieces around it that together define a policy."""
