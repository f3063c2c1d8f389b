"""Stubs for the classes and functions of Ray that model files import, and the import hook that serves
them.

Start with names.toml, which maps each old import path to its stub, and `hook.install`. A stub behaves
as Ray's class or function did, as far as acting goes. Methods that mirror Ray's have no docstring.
"""
