"""Ops that rearrange elements."""
