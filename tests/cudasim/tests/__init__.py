"""The simulator's own tests. Each module skips itself unless the simulator is installed."""
