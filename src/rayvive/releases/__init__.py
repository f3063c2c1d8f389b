"""Tables of how each Ray release and algorithm behaved. Start with `behaviour.Behaviour`.

| Module | Holds |
|---|---|
| `history` | A row for each release: the settings that it brought and dropped |
| `behaviour` | How a release computed, as named facts |
| `defaults` | `DEFAULT_CONFIG` and `MODEL_DEFAULTS`, as the real releases had them |
| `dating` | Which releases can have written a checkpoint |
| `algorithms` | A record for each algorithm |
"""
