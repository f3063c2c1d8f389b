"""The real old Ray: its stacks, its wheels, and recordings of what it computes."""
