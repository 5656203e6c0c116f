"""Keep a fine-tuned model, so that all the cells that read it share one training."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.files import atomic, digest, write_text
from bias_bench.core.progress import notice
from bias_bench.models.additions import additions_of
from bias_bench.models.additions.saving import restore, save, weights_without_additions
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.inference.pooling import sentence_vector
from bias_bench.models.runtime.context import current_context
from bias_bench.models.runtime.seeding import seeded
from bias_bench.models.training.resume import checkpointed

HEAD = "task_head."
Head = TypeVar("Head", bound=nn.Module)
#: What a training says of itself, as JSON values.
Facts = dict[str, Any]


@dataclass(frozen=True)
class TaskCache:
    """Where fine-tuned models are stored.

    `path` returns the file for a task's hash, and `additions` are the method's own classes.

    `lock` is held, under the name of that file, while the task is trained.
    """

    path: Callable[[str], Path]
    additions: Sequence[type] = ()
    lock: Callable[[str], AbstractContextManager[object]] = nullcontext


def train_or_load(
    source: Backbone,
    make_head: Callable[[], Head],
    train: Callable[[Backbone, Head], Facts],
    seed: int,
    keeper: TaskCache | None,
    task: object,
) -> tuple[Backbone, Head, Facts]:
    """Return a copy of `source` and a head after `train`, from the cache `keeper` if it has them.

    `task` is all else that decides the result.
    """

    def untrained() -> tuple[Backbone, Head]:
        with seeded(seed):
            return source.frozen_copy(), make_head().to(source.device)

    def trained() -> tuple[Backbone, Head, Facts]:
        backbone, head = untrained()
        with seeded(seed), torch.enable_grad():
            facts = train(backbone, head)
        backbone.model.eval().zero_grad()
        return backbone, head.eval(), facts

    if keeper is None:
        return trained()
    path = keeper.path(digest([task, seed]))
    described = path.with_suffix(".task.json")

    def stored() -> tuple[Backbone, Head, Facts]:
        facts, (backbone, head) = json.loads(described.read_bytes()), untrained()
        head_weights = {
            k.removeprefix(HEAD): v for k, v in load_file(path).items() if k.startswith(HEAD)
        }
        head.load_state_dict(head_weights)
        return restore(backbone, path, keeper.additions), head.eval(), facts

    with keeper.lock(path.stem):
        if described.is_file() and path.is_file():
            try:
                return stored()
            except (SafetensorError, json.JSONDecodeError):
                notice(f"{path} is damaged, so it is trained again.")
        with checkpointed(path):
            live, head, facts = trained()
            if current_context().rank:
                return live, head, facts
            _save(source, live, head, path, keeper.additions)
            write_text(described, json.dumps(facts))
    return stored()


def _save(
    source: Backbone, live: Backbone, head: nn.Module, path: Path, additions: Sequence[type]
) -> None:
    before, after = weights_without_additions(source.model), weights_without_additions(live.model)
    changed = {
        name: tensor for name, tensor in after.items() if not torch.equal(tensor, before[name])
    }
    with atomic(path) as scratch:
        save(live, changed | head.state_dict(prefix=HEAD), scratch, len(additions_of(source)))
        fresh = restore(source.frozen_copy(), scratch, additions)
        if not torch.allclose(_vector(live), _vector(fresh), atol=1e-4):
            raise BiasBenchError(
                "the fit's effect would be lost on saving: `fit_task` changes the weights of the "
                "model and head, and puts all else in force with `additions.add`"
            )


@torch.no_grad()
def _vector(backbone: Backbone) -> Tensor:
    (output,) = backbone.run([backbone.tokens.encode("She told him about the work.")])
    return sentence_vector(backbone, output)
