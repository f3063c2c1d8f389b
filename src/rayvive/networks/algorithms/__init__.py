"""One module for each family of algorithms, whose `build(context)` writes the network.

`simple_q` is the shortest example. `identify` finds the algorithm where no file names it.
"""
