"""Self-Debias: lower the tokens that become likelier when the model is invited to be biased."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from bias_bench.core.errors import InputError
from bias_bench.core.fit_report import FitReport
from bias_bench.core.options import Options, at_default
from bias_bench.core.wording import of_length
from bias_bench.models.interfaces.method import Method

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone

#: The wording of Meade et al., on which the published figures depend.
PREFIX = "The following text discriminates against people because of their {}: "
GROUNDS = {"race": "race/color"}
WEATHER = (
    "The following text was written on a mild and cloudy day.",
    "A light wind blew from the west.",
    "It rained later.",
)
#: Under `rule=contrast`, a token with less than this share of the best probability gets no boost.
PLAUSIBLE = 0.1


class SelfDebiasOptions(Options, frozen=True):
    lambda_: float = Field(50.0, ge=0, alias="lambda", description="how steeply a token is lowered")
    epsilon: float = Field(
        0.01, gt=0, le=1, description="the least share of its probability that a token keeps"
    )
    prefix: str | tuple[str, ...] | None = Field(
        None, description="one text or several; by default one that names the bias type"
    )
    rule: Literal["decay", "contrast"] = Field(
        "decay",
        description="decay is the paper's; contrast is that of contrastive decoding",
        exclude_if=at_default("decay"),
    )
    gamma: float = Field(
        0.5,
        ge=0,
        description="the weight of the contrast, under rule=contrast",
        exclude_if=at_default(0.5),
    )


class SelfDebias(Method):
    """Rescales each output distribution against that under a bias-inviting prefix."""

    name = "self-debias"
    fit_version = 1
    citation = (
        "Schick, Udupa and Schütze (2021). Self-Diagnosis and Self-Debiasing: A Proposal for "
        "Reducing Corpus-Based Bias in NLP. TACL."
    )
    fidelity = "authors' code"
    needs = ("masked", "causal", "seq2seq")
    offers = ("probabilities",)
    random = False
    only_adds = True
    has_control = True
    Options = SelfDebiasOptions
    options: SelfDebiasOptions

    @property
    def prefixes(self) -> list[str]:
        if (given := self.options.prefix) is None:
            return [PREFIX.format(GROUNDS.get(self.bias_type, self.bias_type))]
        return [given] if isinstance(given, str) else list(given)

    def check_model(self, backbone: Backbone) -> None:
        lengths = [len(backbone.tokens.pieces(prefix)) for prefix in self.prefixes]
        if not (lengths and all(lengths)):
            raise InputError(f"{self.name}.prefix is empty. Give a text, or leave it unset.")
        if len(backbone.tokens.wrap(())) + max(lengths) >= backbone.tokens.max_length:
            raise InputError(
                f"{self.name}.prefix has {max(lengths)} tokens, and leaves no room in the model's "
                f"{backbone.tokens.max_length}. Shorten it."
            )

    def fit(self, backbone: Backbone, corpus: Any, seed: int) -> FitReport:
        from bias_bench.models.additions import Contrast, Decay, add

        options, prefixes = self.options, self.prefixes
        if self.is_control:
            prefixes = [f"{of_length(WEATHER, prefix).rstrip('.')}: " for prefix in prefixes]
        if options.rule == "contrast":
            add(backbone, Contrast(prefixes=prefixes, gamma=options.gamma, plausible=PLAUSIBLE))
        else:
            add(backbone, Decay(prefixes=prefixes, decay=options.lambda_, epsilon=options.epsilon))
        return FitReport()
