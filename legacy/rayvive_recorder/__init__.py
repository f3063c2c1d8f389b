"""The recorder. It runs on the Python of any Ray release, and imports nothing of rayvive.

`recording.record` is the way in, for `rayvive record` and for the project's own cases alike.
"""
