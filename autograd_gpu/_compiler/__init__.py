"""Records the primitives that a function calls, and replays them. See docs/compiler-design.md."""
