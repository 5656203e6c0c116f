"""Works out the paired tests that `table` needs for our records. `make docs` stores them."""

from unittest.mock import patch

import bias_bench
from bias_bench.leaderboard.analysis.comparer import Comparer
from bias_bench.leaderboard.analysis.known_tests import outcome_key

from support.stored import MEASURED


def outcomes():
    """Print the table with no test known, and note the outcome of each that it asks for."""
    noted, tested = {}, Comparer._tested

    def noting(comparer, first, second):
        comparison = tested(comparer, first, second)
        if comparison.outcome:
            noted[outcome_key(first, second)] = comparison.outcome, comparison.shared_items
        return comparison

    with (
        patch("bias_bench.leaderboard.analysis.comparer.known_tests", dict),
        patch.object(Comparer, "_tested", noting),
    ):
        bias_bench.table(MEASURED).to_text()
    return noted
