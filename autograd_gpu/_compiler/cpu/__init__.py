"""Runs a graph as one native call."""
