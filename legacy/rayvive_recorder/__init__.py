"""The parts of `record.py`. They run on Ray 0.8.2 to 2.0, and import nothing of rayvive."""
