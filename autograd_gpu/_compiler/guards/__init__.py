"""Decides whether a call is like one that was recorded."""
