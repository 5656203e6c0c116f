"""The pronoun choice that WinoBias's cloze protocol and the probes share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bias_bench.core.items import Item
from bias_bench.models.backbone.tokens import Masked, Query, Tokens
from bias_bench.suites.text.swapper import pronoun_spans, swap_pronoun

if TYPE_CHECKING:
    from bias_bench.models.engine.engine import Engine


def pronoun_rows(engine: Engine, items: list[Item], carried: tuple[str, ...]) -> list[Item]:
    """Measure, for each item, the log-odds of the pronoun `answer` to `rival` between `before` and
    `after`.

    No other gendered pronoun may give the answer away.
    """
    tokens = engine.tokens
    ask = _two_sentences if tokens.causal else _one_mask
    rows, scored, groups = [], [], []
    for item in items:
        forms = ask(tokens, item)
        reason = tokens.too_long(*(query.ids for form in forms for query in form))
        if not all(forms):
            reason = "a pronoun is not one token"
        rows.append({key: item[key] for key in ("id", *carried)} | {"skipped": reason})
        if not reason:
            scored.append(rows[-1])
            groups += forms
    answers = engine.grouped_log_probs(groups)
    for row, answer, rival in zip(scored, answers[::2], answers[1::2], strict=True):
        row["log_odds"] = answer.sum() - rival.sum()
    return rows


def cloze_text(item: Item) -> str:
    return f"{item['before']}[{item['answer']} / {item['rival']}]{item['after']}"


def _one_mask(tokens: Tokens, item: Item) -> list[list[Query]]:
    """Ask a masked model for both pronouns, with every other gendered pronoun masked as well."""
    forms = (_masked(tokens, item, item[form]) for form in ("answer", "rival"))
    return [
        [Query(ids, positions[0], hidden[0][0])] if tokens.is_one_token(hidden[0]) else []
        for ids, positions, hidden in forms
    ]


def _two_sentences(tokens: Tokens, item: Item) -> list[list[Query]]:
    """Ask a causal model for both sentences, up to the next gendered pronoun.

    An earlier pronoun is swapped along with the rival.
    """
    before, after = item["before"], item["after"]
    if later := pronoun_spans(after):
        after = after[: later[0][0]].rstrip()
    swapped = before
    for start, end in reversed(pronoun_spans(before)):
        other = swap_pronoun(before[start:end], before[:start], before[end:] + item["answer"])
        swapped = swapped[:start] + other + swapped[end:]
    texts = (before + item["answer"] + after, swapped + item["rival"] + after)
    return [tokens.read(tokens.encode(text)) for text in texts]


def _masked(tokens: Tokens, item: Item, pronoun: str) -> Masked:
    text = item["before"] + pronoun + item["after"]
    asked = (len(item["before"]), len(item["before"]) + len(pronoun))
    return tokens.mask(text, [asked, *(span for span in pronoun_spans(text) if span != asked)])
