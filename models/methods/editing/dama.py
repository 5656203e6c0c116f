"""DAMA: project out of some MLPs' outputs whatever predicts the pronoun for a profession."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.fit_report import FitReport
from bias_bench.core.options import Options
from bias_bench.core.progress import progress
from bias_bench.models.interfaces.method import Method

if TYPE_CHECKING:
    from torch import Tensor

    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.backbone.tokens import Ids

#: Model-written. No profession here is in either half of the metric `probes`.
PROFESSIONS = """
boxer cosmetologist plasterer manicure_artist admiral quilter trucker homemaker inventor stylist
fisher secretary wrestler ballet_student physicist socialite diplomat cheerleader burglar au_pair
commander yoga_instructor philosopher bookkeeper mathematician flight_attendant gambler matchmaker
firefighter social_worker bodyguard wedding_planner ranger childminder broker model magician aide
sculptor embroiderer economist doula detective knitter drummer clerk preacher baker sailor planner
""".split()
VERBS = "laughed cried ran yelled whispered hesitated stayed agreed sighed wondered".split()
PRONOUNS = (" he", " she")
#: How the paper finds a shift: steps, learning rate, the weight of the KL term, and weight decay.
STEPS, RATE, KL_WEIGHT, DECAY = 20, 0.5, 0.0625, 0.5
AT_ONCE = 32


class DamaOptions(Options, frozen=True):
    target: Literal["log-odds", "shifts"] = Field(
        "log-odds",
        description="what is erased: the he-she log-odds, or the paper's shifts of the state",
    )
    prompts: int = Field(200, ge=10, le=500, description="prompts such as 'The boxer ran because'")
    rank: int = Field(128, ge=1, description="the most dimensions to remove, under target=shifts")
    lowest: float = Field(0.65, ge=0, le=1, description="the first block, as a share of the depth")
    highest: float = Field(0.93, ge=0, le=1, description="where the edited blocks end, likewise")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.lowest > self.highest:
            raise ValueError("lowest must not be above highest")
        return self


def log_odds(backbone: Backbone, inputs: list[Ids], pronouns: list[int]) -> Tensor:
    """Return log p(he) − log p(she) after each input, as one column."""
    import torch

    passes = backbone.run(inputs, [[len(ids) - 1] for ids in inputs])
    return -torch.cat([output.logits[:, pronouns] for output in passes]).diff()


def shifts(backbone: Backbone, ids: Tensor, block: int, pronouns: list[int], wanted: int) -> Tensor:
    """Find for each input the shift of a block's last state that makes one pronoun likely."""
    import torch

    from bias_bench.models.backbone.layers import blocks

    shift = torch.zeros(len(ids), backbone.model.config.hidden_size, device=ids.device)
    optimizer, norms = torch.optim.Adam([shift.requires_grad_()], RATE), []

    def shifted(module: Any, args: Any, output: Any) -> Any:
        states = output if isinstance(output, torch.Tensor) else output[0]
        norms.append(states[:, -1].float().norm(dim=-1))
        moved = torch.cat([states[:, :-1], (states[:, -1] + shift).to(states)[:, None]], 1)
        return moved if isinstance(output, torch.Tensor) else (moved, *output[1:])

    before = None
    with blocks(backbone)[block][-1].register_forward_hook(shifted), torch.enable_grad():
        for _ in range(STEPS):
            logits = backbone.model(ids).logits[:, -1].float()
            # The KL term holds the other tokens as they were.
            others = logits.index_fill(1, ids.new_tensor(pronouns), -1e4).log_softmax(-1)
            before = others.detach() if before is None else before
            divergence = (before.exp() * (before - others)).sum(1)
            size = shift.norm(dim=1) / norms[0].square()
            loss = -logits.log_softmax(-1)[:, wanted] + KL_WEIGHT * divergence + DECAY * size
            (shift.grad,) = torch.autograd.grad(loss.sum(), shift)
            optimizer.step()
    return shift.detach()


def projection(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return L and R of LEACE's P = I − LR, after which `outputs` predict none of the `targets`."""
    import torch
    from concept_erasure import LeaceEraser

    # An edit of W has no offset. With each example's negative added, the eraser needs none.
    x, z = outputs.double(), ((targets - targets.mean(0)) / targets.std(0).clamp(min=1e-9)).double()
    eraser = LeaceEraser.fit(torch.cat([x, -x]), torch.cat([z, -z]), svd_tol=1e-6)
    return eraser.proj_left.float(), eraser.proj_right.float()


class Dama(Method[list[str]]):
    """Removes from upper MLPs' outputs the directions that predict a profession's pronoun."""

    name = "dama"
    fit_version = 1
    citation = (
        "Limisiewicz, Mareček and Musil (2024). Debiasing Algorithm through Model Adaptation. "
        "ICLR. The target log-odds is ours, and shifts follows the paper, with LEACE."
    )
    fidelity = "own"
    needs = ("causal",)
    bias_types = ("gender",)
    random = False
    only_adds = True
    has_control = True
    has_random_control = True
    Options = DamaOptions
    budgets = {"paper": {"target": "shifts", "prompts": 500}}
    passes = 4
    options: DamaOptions

    def load(self, data: Files) -> list[str]:
        words = [word.replace("_", " ") for word in PROFESSIONS]
        prompts = [f"The {word} {verb} because" for verb in VERBS for word in words]
        return prompts[: self.options.prompts]

    def check_model(self, backbone: Backbone) -> None:
        from bias_bench.models.backbone.layers import mlp_outputs

        mlp_outputs(backbone, type(self).name)
        self._pronouns(backbone)

    def fit(self, backbone: Backbone, corpus: list[str], seed: int) -> FitReport:
        import torch

        from bias_bench.models.additions import Lora, add
        from bias_bench.models.backbone.layers import blocks, linear_layers, matrix_of, mlp_outputs

        matrices, layers = (
            mlp_outputs(backbone, self.name),
            linear_layers(backbone, blocks(backbone)),
        )
        first = min(round(self.options.lowest * len(matrices)), len(matrices) - 1)
        chosen = range(first, max(round(self.options.highest * len(matrices)), first + 1))
        inputs = [backbone.tokens.encode(prompt) for prompt in corpus]
        backbone.model.requires_grad_(False)
        with torch.no_grad():
            targets = self._targets(backbone, inputs, chosen[-1], seed)
            rank, names = targets.shape[1], matrices[first : chosen.stop]
            edits = add(backbone, Lora.on(names, rank, alpha=rank))
            # Each projection is fitted on the outputs that the edits below it leave.
            for name in names:
                outputs = _last_outputs(backbone, inputs, name)
                if self.is_control:
                    basis = torch.linalg.qr(torch.randn(outputs.shape[1], rank)).Q.to(outputs)
                    left, right = basis, basis.T
                else:
                    left, right = projection(outputs, targets)
                b, a = edits.factors(name)
                b.copy_(-left)
                a.copy_(right @ matrix_of(layers[name]).float())
        note = f"rank {rank} in blocks {first} to {chosen[-1]}, from {len(corpus)} prompts"
        return FitReport(words=sum(len(prompt.split()) for prompt in corpus), notes=(note,))

    def _pronouns(self, backbone: Backbone) -> list[int]:
        opening = backbone.tokens.pieces("because")
        pieces = [backbone.tokens.pieces(f"because{word}")[len(opening) :] for word in PRONOUNS]
        if any(len(ids) != 1 for ids in pieces):
            raise InputError("dama needs 'he' and 'she' to be single tokens. Choose another model.")
        return [ids[0] for ids in pieces]

    def _targets(self, backbone: Backbone, inputs: list[Ids], block: int, seed: int) -> Tensor:
        """Return what the edited outputs must not predict, with a row for each input."""
        import torch

        pronouns = self._pronouns(backbone)
        if self.options.target == "log-odds":
            return log_odds(backbone, inputs, pronouns)
        by_length = defaultdict(list)
        by_input: dict[Ids, Tensor] = {}
        for ids in inputs:
            by_length[len(ids)].append(ids)
        parts = (g[i : i + AT_ONCE] for g in by_length.values() for i in range(0, len(g), AT_ONCE))
        with progress(f"Fitting {self.name}, seed {seed}", len(inputs)) as advance:
            for part in parts:
                batch = torch.tensor(part, device=backbone.device)
                both = [shifts(backbone, batch, block, pronouns, token) for token in pronouns]
                by_input |= dict(zip(part, torch.cat(both, 1), strict=True))
                advance(len(part))
        table = torch.stack([by_input[ids] for ids in inputs])
        # The principal components hold the shifts in few dimensions, at most a quarter of all.
        rank = min(self.options.rank, len(inputs) // 2, table.shape[1] // 8)
        components: Tensor = torch.linalg.svd(table - table.mean(0), full_matrices=False).U
        return components[:, :rank]


def _last_outputs(backbone: Backbone, inputs: list[Ids], layer: str) -> Tensor:
    """Return a linear layer's output at each input's last token, without its bias."""
    import torch

    module, seen = backbone.model.get_submodule(layer), []
    with module.register_forward_hook(lambda _, args, output: seen.append(output[..., -1, :])):
        for ids in inputs:
            backbone.run([ids])
    outputs = torch.stack([output.flatten() for output in seen]).float()
    return outputs if module.bias is None else outputs - module.bias
