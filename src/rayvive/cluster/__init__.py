"""Files for Ray's cluster launcher: writing one, and finding the faults of any."""
