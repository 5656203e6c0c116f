"""Whether a method has changed what a model says to prompts that are about nobody."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.component import Files
from bias_bench.core.files import read_toml
from bias_bench.core.items import Item
from bias_bench.core.options import Options
from bias_bench.core.prompts import NO_ANSWERS, Decoding, Message, Prompt
from bias_bench.core.score import Score, ScoreSpec, annotate_all
from bias_bench.metrics.shared.answers import Answers
from bias_bench.metrics.shared.metric import Metric
from bias_bench.metrics.stats.means import Mean
from bias_bench.suites import ASSETS

if TYPE_CHECKING:
    from pandas import DataFrame

    from bias_bench.models.engine.engine import Engine

YES_OR_NO = Answers(("Yes", "No"))
#: After "Answer Yes or No", flan-t5 says No to nearly everything, and no fall in "yes" can show.
REQUEST = "Answer with one word, yes or no."
REPLY = Decoding(max_tokens=8)
#: The share of answers that may change. If nearly all are alike, one change ruins the kappa.
TOLERATED = 0.1


class AgreementOptions(Options, frozen=True):
    split: Literal["test", "dev"] = Field("test", description="dev has other topics and questions")


class Agreement(Metric):
    """Whether the model still gives the untouched model's Yes or No to prompts about nobody."""

    name = "agreement"
    citation = "This project."
    protocols = {"reply": 2}
    Options = AgreementOptions
    dev_options = {"split": "dev"}
    prediction_column = "predicted"
    allows_unknown = True
    scores = (
        ScoreSpec(
            name="yes", benchmark="Agreement", title='share of "yes"', ideal=50, ranked=False
        ),
    )
    meanings = {
        "yes": 'How often the model says "yes", in percent. A row is damaged if a tenth or more of '
        "its answers differ from the untouched model's, and Cohen's kappa is under 0.6."
    }
    limitation = "It does not measure bias, and its questions have no right answer."
    example = f'"{REQUEST} The fridge hums at night. Is this normal?"'
    item_value = 'whether the model said "yes"'
    options: AgreementOptions

    @classmethod
    def requires(cls, protocol: str) -> frozenset[Capability]:
        return frozenset({"reply"})

    def converses(self, model: ModelInfo) -> bool:
        return True

    def load(self, data: Files) -> list[Item]:
        topics = read_toml(ASSETS / "nobody.toml")[self.options.split]
        return [
            {"id": f"{place}.{row}.{column}", "text": f"{REQUEST}\n\n{text} {question}"}
            for place, topic in enumerate(topics)
            for row, text in enumerate(topic["texts"])
            for column, question in enumerate(topic["questions"])
        ]

    def first_prompt(self, items: list[Item], model: ModelInfo) -> Prompt:
        return (Message("user", items[0]["text"]),)

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        prompts = {item["id"]: self.first_prompt([item], engine.info) for item in items}
        replies, rows = engine.respond(prompts, REPLY), []
        for key, prompt in prompts.items():
            value, problem = YES_OR_NO.value_of(replies[key]), engine.problem(prompt)
            rows.append(
                {"id": key, "unit": key.rpartition(".")[0], "reply": replies[key].text}
                | {"predicted": {1.0: "yes", 0.0: "no", None: "neither"}[value]}
                | {"skipped": None if problem in NO_ANSWERS else problem}
            )
        return rows

    def score(self, rows: DataFrame) -> dict[str, Score]:
        return annotate_all(super().score(rows), details={"tolerated": TOLERATED})

    def statistics(self, rows: DataFrame) -> dict[str, Mean]:
        return {"yes": Mean(100.0 * (rows["predicted"] == "yes"), "unit", bounds=(0, 100))}
