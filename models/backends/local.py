"""A chat model on this machine."""

import os.path
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bias_bench.core.errors import InputError
from bias_bench.models.backends.base import MAX_NEW_TOKENS, SYSTEM_PROMPT
from bias_bench.models.load.pretrained import SAFELY, loading, pick_device


class LocalChat:
    """A chat model on this machine, which samples replies in a batch.

    The loop is ours because `generate` would encode the prompts' shared opening once per prompt and
    carry finished replies to the end, which more than doubles the time on a CPU.
    """

    def __init__(self, name: str, temperature: float, device: str | None = None) -> None:
        self.temperature = temperature
        self.device = pick_device(device)
        with loading(name, bars=True):
            self.tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            if not self.tokenizer.chat_template:
                raise InputError(f"{name} has no chat template. Choose an instruction-tuned model.")
            self.model: Any = AutoModelForCausalLM.from_pretrained(name, **SAFELY)
        self.model.to(self.device).eval()
        ends = self.model.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}

    @torch.inference_mode()
    def ask(self, prompts: Sequence[str], seed: int) -> list[str | None]:
        rows = [self._encode(prompt) for prompt in prompts]
        shared = min(len(os.path.commonprefix(rows)), min(map(len, rows)) - 1)
        opening = torch.tensor([rows[0][:shared]], device=self.device)
        cache = self.model(opening, use_cache=True, logits_to_keep=1).cache
        cache.batch_repeat_interleave(len(rows))

        # Padding goes between the shared opening and the rest, so that all rows end together.
        width = max(map(len, rows))
        ids = torch.tensor([[0] * (width - len(r)) + r[shared:] for r in rows], device=self.device)
        mask = torch.tensor(
            [[1] * shared + [0] * (width - len(r)) + [1] * (len(r) - shared) for r in rows],
            device=self.device,
        )
        generator = torch.Generator().manual_seed(seed)
        replies: list[list[int]] = [[] for _ in rows]
        active = list(range(len(rows)))
        for _ in range(MAX_NEW_TOKENS):
            logits = self.model(
                ids,
                attention_mask=mask,
                position_ids=(mask.cumsum(1) - 1)[:, -ids.shape[1] :],
                cache=cache,
                logits_to_keep=1,
            ).logits[:, -1]
            tokens = self._sample(logits.cpu(), generator)
            going = [i for i, token in enumerate(tokens) if token not in self.ends]
            if not going:
                break
            if len(going) < len(active):
                cache.batch_select_indices(torch.tensor(going, device=self.device))
            active = [active[i] for i in going]
            for row, i in zip(active, going, strict=True):
                replies[row].append(tokens[i])
            ids = torch.tensor([[tokens[i]] for i in going], device=self.device)
            mask = torch.nn.functional.pad(mask[going], (0, 1), value=1)
        return [self.tokenizer.decode(reply, skip_special_tokens=True) for reply in replies]

    def _encode(self, prompt: str) -> list[int]:
        chat = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": prompt}]
        encoded = self.tokenizer.apply_chat_template(chat, add_generation_prompt=True)
        return list(encoded["input_ids"])

    def _sample(self, logits: torch.Tensor, generator: torch.Generator) -> list[int]:
        if self.temperature == 0:
            return logits.argmax(-1).tolist()
        probabilities = (logits / self.temperature).softmax(-1)
        return torch.multinomial(probabilities, 1, generator=generator)[:, 0].tolist()
