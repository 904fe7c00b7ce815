"""Scalar formulas as data, and their printers."""
