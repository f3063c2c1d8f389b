"""Stand-ins for the torch half of the old API."""
