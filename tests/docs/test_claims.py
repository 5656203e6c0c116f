"""The rule by which the manual judges a paper's claim."""

from types import SimpleNamespace

import pytest

from bias_bench.leaderboard.analysis.significance import Change

from claims import OPEN, REFUTED, REPRODUCED, outcome


@pytest.mark.parametrize(
    ("gains", "significant", "keeps", "published", "expected"),
    [
        ((1, 3), True, False, 9, REPRODUCED),
        ((-1, 3), False, False, 9, REFUTED),
        ((-1, 3), False, False, 2, OPEN),
        ((-1, 3), False, False, None, OPEN),
        ((-3, -1), True, False, None, REFUTED),
        ((-1.5, -0.5), True, True, 1, REPRODUCED),
        ((-3, -1), True, True, 1, REFUTED),
        ((-3, 1), False, True, 1, OPEN),
    ],
)
def test_a_claim_is_judged_by_its_interval(gains, significant, keeps, published, expected):
    change = Change(-sum(gains) / 2, -gains[1], -gains[0], 0.5, None, 10)
    test = SimpleNamespace(outcome=change, significant=significant)
    assert outcome(test, keeps, published, margin=2) == expected
    assert outcome(None, keeps, published, margin=2) == OPEN
