"""Tensors, graph nodes, thread state and the definition of an op. It knows no particular op."""
