"""What runs inside an old Ray: `hooks` makes its restores exact, and `portable` adapts a later core to it."""
