"""The ops, one file per family.

A file lists its public functions in ``__all__``, and its Tensor methods in a class ``Methods``.
"""
