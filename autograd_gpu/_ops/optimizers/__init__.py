"""The updates that optimizers apply."""
