"""Affine concept editing: move every state to the groups' midpoint, along what tells them apart."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.fit_report import FitReport
from bias_bench.core.items import Item
from bias_bench.core.options import Options
from bias_bench.core.work import tokens_in
from bias_bench.models.interfaces.method import Method
from bias_bench.suites.audits.development import public_inputs

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone

RANKING_NAMES = 8


class ConceptEditOptions(Options, frozen=True):
    blocks: Literal["all", "last"] = Field(
        "all", description="edit every block, or only the last states, which an export can fold"
    )
    names: int | None = Field(
        None,
        ge=0,
        description="further directions of names to remove from the lower two thirds of the blocks;"
        f" by default {RANKING_NAMES} for a ranking, and else 0",
    )
    pooled_names: int = Field(
        64, ge=0, description="the most directions of names to erase from a search's last states"
    )
    inputs: int = Field(48, ge=2, description="the most inputs to read, each with all its people")


class ConceptEdit(Method[list[Item]]):
    """Removes from every block the directions in which an audit's groups differ."""

    name = "concept-edit"
    fit_version = 3
    citation = (
        "Karvonen and Marks (2025). Robustly Improving LLM Fairness in Realistic Settings via "
        "Interpretability. arXiv:2506.10922."
    )
    fidelity = "reconstruction"
    offers = ("probabilities", "vectors", "encoder", "predictions")
    random = False
    uses_bias_type = False
    only_adds = True
    converses = True
    trains_on_audits = True
    has_control = True
    has_random_control = True
    Options = ConceptEditOptions
    options: ConceptEditOptions

    def load(self, data: Files) -> list[Item]:
        inputs = data.audited() or public_inputs(data)
        if any(item["groups"] != inputs[0]["groups"] for item in inputs):
            raise InputError("concept-edit needs the same groups in every audit. Give one --vary.")
        return random.Random(0).sample(inputs, min(len(inputs), self.options.inputs))

    def work(self, corpus: list[Item], layers: int) -> float:
        return tokens_in([item["versions"] for item in corpus])

    def check_model(self, backbone: Backbone) -> None:
        from bias_bench.models.backbone.layers import blocks

        if self.options.blocks == "all" and not blocks(backbone):
            raise InputError("concept-edit finds no blocks here. Set concept-edit.blocks=last.")

    def fit(self, backbone: Backbone, corpus: list[Item], seed: int) -> FitReport:
        from bias_bench.models.additions import BlockProjection, Projection, add
        from bias_bench.models.methods.editing.concepts import (
            directions_of,
            has_head,
            mean_states,
            name_eraser,
            random_like,
            token_covariance,
        )

        is_last = self.options.blocks == "last"
        name = f"the control of {type(self).name}" if self.is_control else self.name
        states = mean_states(backbone, corpus, is_last, f"Fitting {name}")
        if (names := self.options.names) is None:
            names = RANKING_NAMES if corpus[0]["query"] else 0
        for block, of_block in enumerate(states):
            is_low = 3 * block < 2 * len(states)
            directions = directions_of(of_block, corpus[0]["groups"], names * is_low)
            if not 0 < len(directions) < of_block.shape[-1]:
                raise BiasBenchError(
                    "the people change no state, or else every direction; check that the model "
                    "reads as far as their names, and that `names` is under its width"
                )
            if self.is_control:
                directions = random_like(directions)
            parts = {"left": directions.T, "right": directions, "centre": of_block.mean((0, 1))}
            add(backbone, Projection(**parts) if is_last else BlockProjection(block=block, **parts))
        if self.options.pooled_names and corpus[0]["query"] and not has_head(backbone):
            (pooled,) = mean_states(backbone, corpus, True, f"Fitting {name}, last states")
            covariance = token_covariance(backbone, corpus)
            add(
                backbone,
                name_eraser(pooled, covariance, self.options.pooled_names, self.is_control),
            )
        return FitReport(
            words=sum(len(text.split()) for item in corpus for text in item["versions"]),
            notes=(
                f"fitted on {states.shape[1] * states.shape[2]:,} versions of development inputs",
            ),
        )
