"""Stand-ins for the TensorFlow half of the old API."""
