"""Counterfactual data augmentation: pre-train on each text and on its copy for each other group."""

from pydantic import Field

from bias_bench.models.methods.baselines.shared.pretraining import (
    MCGILL,
    ContinuedPretraining,
    LayerOptions,
)


class CdaOptions(LayerOptions, frozen=True):
    lr: float = Field(1e-4, gt=0, description="AdamW's peak learning rate")


class Cda(ContinuedPretraining):
    """Continues pre-training on sentences and their copies with the groups swapped."""

    name = "cda"
    fit_version = 2
    citation = (
        "Zmigrod, Mielke, Wallach and Cotterell (2019). Counterfactual Data Augmentation for "
        "Mitigating Gender Stereotypes in Languages with Rich Morphology. ACL. As run by Meade, "
        "Poole-Dayan and Reddy (2022), ACL."
    )
    fidelity = "authors' code"
    Options = CdaOptions
    budgets = {"paper": MCGILL}
