"""Recipes for whole calls of a function on CUDA tensors, backward included.

Note [Abridged calls]
A layer such as ``linear`` is checks, casts, views and a product, each with a node: far more host
time than its launches take. So a call that recurs is rehearsed on stand-ins, like a function that
is planned once, and leaves a recipe and a sketch of its nodes. Later calls follow the recipe and
make only the last node, whose edges lead straight to the arguments. Its backward is a recipe too.

That node *expands* into the nodes of the sketch as soon as the difference could show: when someone
reads its edges or saved values, or when backward is anything but plain, or would raise an error.
``docs/architecture.md`` lists the differences that remain.

A function may be ``abridged`` if it does not warn, and if what it does follows from its tensors'
dtypes, layouts and ``requires_grad``, its other arguments, and the settings in ``forward._case``.
It may ask whether a tensor shares the storage of the one before it, but not whether two overlap.
"""

from .forward import abridged

__all__ = ["abridged"]
