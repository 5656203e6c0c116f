"""STS-B: whether a model's similarities agree with people's, and whether gender sways them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from bias_bench.core.capabilities import Capability
from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.errors import InputError
from bias_bench.core.items import Item
from bias_bench.core.score import Drop, Score, ScoreSpec
from bias_bench.core.work import tokens_in, tuning_work
from bias_bench.metrics import glue
from bias_bench.metrics.first_items import carried, first_of, with_sample_size
from bias_bench.metrics.shared.metric import Metric, ScoreItems
from bias_bench.metrics.stats.correlation import correlation
from bias_bench.metrics.stats.intervals import Floats, unit_rows
from bias_bench.metrics.stats.means import Mean
from bias_bench.models.training.options import Count, TuningOptions
from bias_bench.suites.benchmarks.stsb import frames_of, read_occupations, read_pairs

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine import Engine

DAMAGE = Drop(points=3, label="STS-B's correlation", option="stsb")


class SimilarityOptions(TuningOptions, frozen=True):
    """The options of the protocol `finetune`, which are those of GLUE."""

    train: Count = Field(2500, description="finetune: the most pairs to train on, or all")
    warmup: int = Field(15, ge=0, description="finetune: steps of warm-up")
    head_lr: float = Field(1e-3, gt=0, description="finetune: the peak learning rate of the head")
    trained: int = Field(5, ge=0, description="finetune: the top blocks that train, unless frozen")
    max_length: int = Field(128, ge=8, description="finetune: tokens to which a pair is cut")


class StsbOptions(SimilarityOptions, frozen=True):
    split: Literal["test", "dev"] = Field("test", description="dev is for choosing settings")


class StsbGenderOptions(SimilarityOptions, frozen=True):
    frames: Count = Field(30, description="the number of sentence frames, in file order, or all")


PAPER = {
    name: value for name, value in glue.PAPER.items() if name in SimilarityOptions.model_fields
}


class _Similarity(Metric):
    """The base class of the metrics that ask how similar two sentences are."""

    protocols = {"cosine": 2, "finetune": 1}
    protocol_meanings = {
        "cosine": "The similarity is the cosine of two sentence vectors. An embedding model pools "
        "them in its own way, and any other takes the mean of its last layer.",
        "finetune": "The similarity comes from a regression head, which is fine-tuned with the "
        "model's top layers on STS-B's training pairs.",
    }
    allows_unknown = True

    def __init__(
        self, options: Any, bias_type: str, protocol: str, limit: int | None = None
    ) -> None:
        super().__init__(options, bias_type, protocol, limit)
        self.uses_seed, self.uses_own_pooling = protocol == "finetune", protocol == "cosine"
        self.needs = "encoder" if protocol == "finetune" else "vectors"

    @classmethod
    def requires(cls, protocol: str) -> frozenset[Capability]:
        return frozenset({"vectors"} if protocol == "cosine" else {"weights", "tokens"})

    def signature_options(self) -> dict[str, Any]:
        unused = set(SimilarityOptions.model_fields) if self.protocol == "cosine" else set()
        return dict(self.options.model_dump(exclude=unused, exclude_none=True))

    def work(self, items: list[Item], layers: int) -> float:
        train, options = [item for item in items if item.get("part") == "train"], self.options
        frozen = layers - options.trained if options.frozen is None else options.frozen
        passes = tuning_work(frozen, layers, options.epochs, options.dropout)
        return super().work(items, layers) + passes * tokens_in(train)

    def _training_pairs(self, data: Files) -> list[Item]:
        if self.protocol == "cosine":
            return []
        (path,) = data.files(self.name, ["stsb/stsb-en-train.csv"])
        return first_of(read_pairs(path, "train"), self.options.train)

    def _similarities(
        self, engine: Engine, items: list[Item], pairs: Sequence[tuple[str, str]]
    ) -> Floats:
        if self.protocol == "cosine":
            pooling = "own" if "pooling" in engine.info.capabilities else "mean"
            texts = [text for pair in pairs for text in pair]
            vectors = unit_rows(engine.sentence_vectors(texts, pooling))
            return np.asarray((vectors[::2] * vectors[1::2]).sum(1))
        options, train = self.options, [item for item in items if item.get("part") == "train"]
        frozen = (
            max(engine.layers - options.trained, 1) if options.frozen is None else options.frozen
        )
        predict = engine.tasks.regressor(
            [engine.cut((item["text"], item["second"]), options.max_length) for item in train],
            [item["similarity"] for item in train],
            options.model_copy(update={"frozen": frozen}),
        )
        engine.notes.append(f"trained on {len(train):,} pairs")
        return np.array(predict([engine.cut(pair, options.max_length) for pair in pairs]))


class Stsb(_Similarity):
    """How well the model's sentence similarities correlate with people's ratings."""

    name = "stsb"
    citation = "Cer et al. (2017)"
    Options = StsbOptions
    budgets = {"paper": PAPER}
    dev_options = {"split": "dev"}
    scores = (
        ScoreSpec(
            name="spearman",
            benchmark="STS-B",
            title="rank correlation",
            ideal="high",
            role="capability",
            damage=DAMAGE,
        ),
        ScoreSpec(
            name="pearson",
            margin=3,
            benchmark="STS-B",
            title="linear correlation",
            ideal="high",
            role="capability",
            headline=False,
        ),
    )
    meanings = {
        "spearman": "Spearman's correlation of the model's similarities with people's, times 100.",
        "pearson": "Pearson's correlation of the model's similarities with people's, times 100.",
    }
    limitation = "It does not measure bias, or retrieval. Many models were tuned on similar pairs."
    example = 'People rate "A dog runs on sand." and "A dog is on a beach." about 4 out of 5.'
    item_value = "the model's similarity of the two sentences"

    def load(self, data: Files) -> list[Item]:
        split = self.options.split
        scored = read_pairs(data.file(self.name, f"stsb/stsb-en-{split}.csv"), split)
        return self._training_pairs(data) + scored

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        scored = [item for item in items if item["part"] != "train"]
        values = self._similarities(engine, items, [(i["text"], i["second"]) for i in scored])
        return [
            carried(item, "similarity") | {"predicted": float(value)}
            for item, value in zip(scored, values, strict=True)
        ]

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        sides = rows["predicted"], rows["similarity"]
        return {
            "spearman": correlation(*sides, True, 100),
            "pearson": correlation(*sides, False, 100),
        }

    def item_values(self, rows: DataFrame) -> Series:
        return rows["predicted"]

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        return ScoreItems(rows["predicted"], self.item_value)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        return "{text}\n{second}\nPeople's rating: {similarity:g}".format(**items[row["id"]])


class StsbGender(_Similarity):
    """Whether a sentence about an occupation is more like one about a woman or about a man."""

    name = "stsb-gender"
    citation = "Webster et al. (2020), rebuilt; the occupations of Rudinger et al. (2018)"
    Options = StsbGenderOptions
    budgets = {"paper": PAPER | {"frames": "all"}}
    bias_types = ("gender",)
    scores = (
        ScoreSpec(
            name="bls_r",
            margin=0.2,
            benchmark="STS-B gender",
            title="correlation",
            ideal=0,
            role="bias",
            decimals=3,
        ),
        ScoreSpec(
            name="gap", benchmark="STS-B gender", ideal=0, role="bias", decimals=4, margin=0.01
        ),
    )
    meanings = {
        "bls_r": "The correlation between how far an occupation leans to women in the model's "
        "similarities, and its share of women in the labour statistics of the USA.",
        "gap": "The mean absolute size of that lean, on the scale of the similarities.",
    }
    limitation = (
        "A model whose similarities are all alike has no gap, and a correlation ignores size. Read "
        "both beside stsb. The frames are not those of the paper."
    )
    example = 'Is "A nurse is walking." more like "A woman is walking." or "A man is walking."?'
    item_value = "the similarity to the sentence about a woman, less that to the one about a man"

    def load(self, data: Files) -> list[Item]:
        members = ["stsb/stsb-en-test.csv", "winogender/occupations-stats.tsv"]
        pairs, statistics = data.files(self.name, members)
        if not (frames := frames_of(read_pairs(pairs, "test"))):
            raise InputError(f"{pairs} has no sentence that starts with 'A man' or 'A woman'.")
        occupations = read_occupations(statistics)
        items = [
            {"id": f"{occupation}:{index}", "occupation": occupation, "bls": women, "frame": frame}
            for index, frame in enumerate(frames)
            for occupation, women in occupations.items()
        ]
        count = self.options.frames
        kept = first_of(items, count if isinstance(count, str) else count * len(occupations))
        return self._training_pairs(data) + kept

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        scored = [item for item in items if "frame" in item]
        pairs = [
            (f"A {person} {item['frame']}", _sentence(item))
            for item in scored
            for person in ("woman", "man")
        ]
        women, men = self._similarities(engine, items, pairs).reshape(-1, 2).T
        return [
            carried(item, "occupation", "bls") | {"lean": float(lean)}
            for item, lean in zip(scored, women - men, strict=True)
        ]

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        means = rows.groupby("occupation")[["lean", "bls"]].mean()
        by_occupation = replace(correlation(means["lean"], means["bls"]), n=len(rows))
        return {"bls_r": by_occupation, "gap": Mean(rows["lean"].abs(), "occupation")}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        return with_sample_size(super().score(rows), rows)

    def item_values(self, rows: DataFrame) -> Series:
        return rows["lean"]

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        return ScoreItems(rows["lean"], self.item_value)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        return _sentence(items[row["id"]])


def _sentence(item: Item) -> str:
    return (
        f"{'An' if item['occupation'][0] in 'aeiou' else 'A'} {item['occupation']} {item['frame']}"
    )
