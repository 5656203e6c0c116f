"""A model that was debiased elsewhere, as a row beside the model that it came from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import Field

from bias_bench.core.component import Files, Output
from bias_bench.core.errors import InputError
from bias_bench.core.fit_report import FitReport
from bias_bench.core.options import Options
from bias_bench.models.interfaces.method import Method
from bias_bench.models.load.peft_adapter import find_model

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone

SENTENCE = "She told him about the Work."


class CheckpointOptions(Options, frozen=True):
    model: str = Field(
        "", description="a Hub id, folder or PEFT adapter that was made from --model"
    )


class ExternalModel(Method):
    """Takes the weights of a model that someone else debiased. It trains nothing."""

    name = "checkpoint"
    fit_version = 1
    citation = "The model's own authors."
    random = False
    uses_bias_type = False
    Options = CheckpointOptions
    options: CheckpointOptions

    def load(self, data: Files) -> str:
        if not self.options.model:
            raise InputError("checkpoint needs a model. Give it as --checkpoint NAME=MODEL.")
        self.source = find_model(self.options.model)
        return self.source.fingerprint

    def fitting_options(self) -> dict[str, Any]:
        """Leave the model's name out of the key, which holds its content already."""
        return {}

    def provides(self, output: Output) -> bool:
        return output == "predictions" or super().provides(output)

    def check_model(self, backbone: Backbone) -> None:
        import torch

        from bias_bench.models.load.pretrained import load_backbone

        other, twin = load_backbone(self.source), backbone.frozen_copy()
        vocabularies = [model.tokens.tokenizer.get_vocab() for model in (other, twin)]
        ids = other.tokens.encode(SENTENCE)
        if vocabularies[0] != vocabularies[1] or ids != twin.tokens.encode(SENTENCE):
            raise self._unlike("tokenizer")
        if other.kind is None:
            self.offers = ("vectors", "encoder")
        try:
            _take(twin, other)
        except RuntimeError:
            raise self._unlike("size") from None
        with torch.no_grad():
            positions = [[1]] if other.kind and not other.is_seq2seq else None
            (copied,), (theirs,) = twin.run([ids], positions), other.run([ids], positions)
        if not all(output.isfinite().all() for output in theirs[:2]):
            raise InputError(
                f"The output of '{self.source.name}' is not finite. Check its weights."
            )
        if type(twin.model) is not type(other.model) or not all(
            torch.allclose(a, b, atol=1e-4) for a, b in zip(copied[:2], theirs[:2], strict=True)
        ):
            raise self._unlike("architecture")

    def fit(self, backbone: Backbone, corpus: str, seed: int) -> FitReport:
        from bias_bench.models.load.pretrained import load_backbone

        _take(backbone, other := load_backbone(self.source))
        notes = ["debiased elsewhere, on data that may hold test sentences"]
        if backbone.has_pooler and not other.has_pooler:
            notes.append("it has no pooler, so the base's stands in")
        return FitReport(notes=tuple(notes))

    def _unlike(self, what: str) -> InputError:
        return InputError(
            f"The checkpoint '{self.source.name}' has another {what} than the model. Give its "
            "base as --model. Or else measure both with --model A,B, and then `compare A B`."
        )


def _take(backbone: Backbone, other: Backbone) -> None:
    """Copy the weights of `other` into the backbone.

    A head that `other` lacks is random, and is not copied.
    """
    ours, theirs = (side.model if other.kind else side.body for side in (backbone, other))
    ours.load_state_dict(theirs.state_dict(), strict=False)
