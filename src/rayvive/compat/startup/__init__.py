"""On the import path of a script's child Pythons, which therefore run its `sitecustomize` as they start."""
