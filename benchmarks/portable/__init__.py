"""The portable core against the original one."""
