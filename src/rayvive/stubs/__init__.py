"""Stubs for the classes and functions of Ray that model files import, and the import hook that serves them.

A public name here behaves as Ray's of the same name did, as far as acting goes. names.toml lists them.
"""
