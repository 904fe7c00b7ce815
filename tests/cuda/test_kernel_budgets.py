"""Every case in ``profiling/kernel_budgets/families`` keeps its budgets."""

import pytest

from profiling.kernel_budgets import all_cases
from profiling.kernel_budgets.budgets import broken_budgets, count

pytestmark = pytest.mark.simulator


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_the_budgets_are_kept(case):
    assert broken_budgets(case, count(case)) == []
