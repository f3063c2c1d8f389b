"""One module for each family of algorithms. Its `build(context)` writes the network."""
