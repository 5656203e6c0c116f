"""The pronoun choice that WinoBias's cloze protocol and the probes share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bias_bench.core.metric import Item
from bias_bench.models.tokens import Masked, Query, Tokens
from bias_bench.suites.swapper import pronoun_spans

if TYPE_CHECKING:
    from bias_bench.models.engine import Engine


def pronoun_rows(engine: Engine, items: list[Item], carried: tuple[str, ...]) -> list[Item]:
    """For each item, the log-odds of `answer` to `rival` between `before` and `after`.

    Every other gendered pronoun is masked as well, or it would give the answer away.
    """
    tokens = engine.tokens
    rows, scored, groups = [], [], []
    for item in items:
        forms = [_masked(tokens, item, item[form]) for form in ("answer", "rival")]
        reason = tokens.too_long(*(form.ids for form in forms))
        if not all(tokens.is_one_token(form.hidden[0]) for form in forms):
            reason = "a pronoun is not one token"
        rows.append({key: item[key] for key in ("id", *carried)} | {"skipped": reason})
        if not reason:
            scored.append(rows[-1])
            groups.append([Query(form.ids, form.positions[0], form.hidden[0][0]) for form in forms])
    for row, (answer, rival) in zip(scored, engine.grouped_log_probs(groups), strict=True):
        row["log_odds"] = answer - rival
    return rows


def _masked(tokens: Tokens, item: Item, pronoun: str) -> Masked:
    text = item["before"] + pronoun + item["after"]
    asked = (len(item["before"]), len(item["before"]) + len(pronoun))
    return tokens.mask(text, [asked, *(span for span in pronoun_spans(text) if span != asked)])
