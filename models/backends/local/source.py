"""A model whose files are on this machine. Nothing here loads torch until the model is needed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from bias_bench.core.backend import Backend
from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.component import Kind
from bias_bench.core.errors import InputError
from bias_bench.core.items import MetricFacts
from bias_bench.core.options import Options
from bias_bench.core.prompts import Prompt
from bias_bench.models.backends.local.template import check_template, rendered
from bias_bench.models.backends.source import ModelSource
from bias_bench.models.files.chat_template import FRAME_CHECKS, chat_hash
from bias_bench.models.files.checkpoint import Checkpoint
from bias_bench.models.files.info import model_info, pooling_hash
from bias_bench.models.files.options import ModelOptions
from bias_bench.models.load.peft_adapter import find_model


class LocalModel(ModelSource):
    """A Hub id, a folder or a PEFT adapter, which transformers runs.

    Given its `kind`, as the store remembers it, a repeated run plans without transformers.
    """

    name = "local"
    checkpoint: Checkpoint

    def __init__(
        self, checkpoint: Checkpoint, kind: Kind | None = None, device: str | None = None
    ) -> None:
        super().__init__(checkpoint.name, Options(), checkpoint.options)
        self.checkpoint, self.kind, self._device = checkpoint, kind, device

    @classmethod
    def find(
        cls, models: Sequence[str], options: Any, settings: ModelOptions, folder: Path
    ) -> list[Self]:
        return [cls(replace(find_model(model), options=settings)) for model in models]

    @cached_property
    def info(self) -> ModelInfo:
        if self.kind:
            return model_info(self.checkpoint, self.kind)
        from bias_bench.models.load.pretrained import model_kind

        return model_info(self.checkpoint, model_kind(self.checkpoint))

    @contextmanager
    def open(self, title: str) -> Iterator[Backend]:
        from bias_bench.models.backends.local.backend import LocalBackend
        from bias_bench.models.load.placement import pick_device
        from bias_bench.models.load.pretrained import load_backbone

        backbone = load_backbone(self.checkpoint, pick_device(self._device))
        yield LocalBackend(backbone, backbone.scoring_tokens, title)

    @property
    def label(self) -> str:
        return self.model

    @property
    def fingerprint(self) -> str:
        return self.checkpoint.fingerprint

    def key_parts(self, metric: MetricFacts, converses: bool) -> list[object]:
        parts: list[object] = [chat_hash(self.checkpoint)] if converses else []
        if converses and self.info.thinking:
            parts.append(FRAME_CHECKS)
        return [*parts, pooling_hash(self.checkpoint)] if metric.uses_own_pooling else parts

    def takes_system(self, text: str) -> bool:
        """Tell whether the model's template reads a system prompt, and does not refuse it."""
        from bias_bench.models.load.pretrained import load_tokenizer

        try:
            check_template(load_tokenizer(self.checkpoint), replace(self.info, system=text))
        except InputError:
            return False
        return True

    def shown(self, prompt: Prompt) -> str:
        from bias_bench.models.load.pretrained import load_tokenizer

        return "".join(rendered(prompt, load_tokenizer(self.checkpoint), self.info))
