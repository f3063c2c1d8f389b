"""Recording an agent on the real old stack, and comparing rayvive with that."""
