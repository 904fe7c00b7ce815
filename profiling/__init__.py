"""Benchmarks, and the check to run on a real GPU. Run them as modules, from the checkout."""
