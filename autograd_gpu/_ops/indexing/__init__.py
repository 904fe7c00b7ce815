"""Ops that pick elements by index."""
