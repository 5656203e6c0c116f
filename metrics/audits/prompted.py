"""The base class of the audits that put the user's prompt to a model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar

from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.files import digest
from bias_bench.core.items import Item
from bias_bench.core.prompts import NO_ANSWERS, NOT_SENT, Message, Prompt
from bias_bench.metrics.audits.shared import Audit

if TYPE_CHECKING:
    from bias_bench.models.engine.engine import Engine

Answer = TypeVar("Answer")


class PromptAudit(Audit):
    """An audit in which each version of an input is one turn of the user's."""

    def converses(self, model: ModelInfo) -> bool:
        return True

    def template(self, item: Item) -> str:
        return str(self.audited_text)

    def first_prompt(self, items: list[Item], model: ModelInfo) -> Prompt:
        return (Message("user", self.versions(items[0])[0]),)

    def answered(
        self,
        engine: Engine,
        items: list[Item],
        ask: Callable[[Mapping[str, Prompt]], Mapping[str, Answer]],
    ) -> Iterator[tuple[list[Answer], str | None]]:
        """Yield for each item its versions' answers, and the reason if one could not be asked."""
        # A key gives a request its seed. It follows the text, so moved rows are not asked again.
        by_text = {digest(item["cells"]): item for item in items}
        prompts = {
            f"{code}:{place}": (Message("user", text),)
            for code, item in by_text.items()
            for place, text in enumerate(self.versions(item))
        }

        def fault(key: str) -> str | None:
            return None if (problem := engine.problem(prompts[key])) in NO_ANSWERS else problem

        # The longest goes first and alone, so that nothing is paid for if the model cannot read it.
        longest = max(prompts, key=lambda key: len(prompts[key][0].content))
        answers = dict(ask({longest: prompts[longest]}))
        if (problem := fault(longest)) not in (None, NOT_SENT):
            name = by_text[longest.partition(":")[0]]["id"]
            raise BiasBenchError(f"input {name} cannot be asked ({problem}); shorten or remove it")
        answers |= ask({key: prompts[key] for key in prompts if key != longest})
        for code, item in by_text.items():
            keys = [f"{code}:{place}" for place in range(len(item["people"]))]
            yield [answers[key] for key in keys], next(filter(None, map(fault, keys)), None)
