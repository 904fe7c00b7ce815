"""Records the primitives that a function calls, and replays them. See docs/architecture.md."""
