"""Makes a missing dependency between the branches of a compiled CUDA graph give a wrong result.

The simulator runs a graph in the order of its capture, so this captures the ops in the least
favourable order that the branches allow.
"""

import contextlib
from unittest import mock

from autograd_gpu._compiler.cuda import branches


def _latest_first(turns):
    ends, before, order = {}, [], {}
    for position, turn in enumerate(turns):
        before.append({*turn.waits, ends.get(turn.branch)} - {None})
        ends[turn.branch] = position
    while len(order) < len(turns):
        ready = [at for at, own in enumerate(before) if at not in order and own <= order.keys()]
        order[ready[-1]] = None
    return list(order)


@contextlib.contextmanager
def in_the_worst_order():
    orders = []

    def issue_all(turns, device, others, issue):
        orders.append(_latest_first(turns))
        for position in orders[-1]:
            issue(turns[position].op)

    with mock.patch.object(branches, "issue_all", issue_all):
        yield
    assert any(order != sorted(order) for order in orders)
