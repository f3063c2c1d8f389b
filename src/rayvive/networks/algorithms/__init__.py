"""A module for each family of algorithms, whose `build` writes the network; and what they share."""
