"""Run a model on prompts with given answers, for a loss or for the states of its blocks."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bias_bench.core.prompts import Message, Prompt
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import predicting_blocks
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.backends.local.backend import LocalBackend
from bias_bench.models.inference.replies import end_tokens
from bias_bench.models.inference.seq2seq import EncodedPrompts
from bias_bench.models.inference.shared_prefixes import Pair, SharedPrefixes
from bias_bench.models.runtime.context import Outputs
from bias_bench.models.runtime.patching import wrap_forward
from bias_bench.models.training.padding import skipping_padding

#: A reply after which to look for what a template writes.
MARK = "Goodbye."


class Teacher:
    """Shows a causal model or an encoder-decoder some answers, encoded as the metrics encode them.

    It uses the chat template, but not `--system` or `--thinking`, so a fit does not depend on them.

    Args:
        backbone: The model that `fit` was given.
    """

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = replace(backbone, reads_answers=True)
        self._backend = LocalBackend(backbone, backbone.scoring_tokens)
        self._backend.info = replace(self._backend.info, system="", thinking=0)
        self._end = self._end_of_turn()
        self._shared = SharedPrefixes(self.backbone, backbone.scoring_tokens)

    def encode(self, prompt: Prompt, answers: Sequence[str], ends: bool = True) -> list[Pair]:
        """Return the tokens of the prompt with those of each answer, or none if any is unusable.

        Args:
            prompt: Plain text, or a conversation.
            answers: Each without a leading space.
            ends: Whether the token that ends a turn follows each answer.
        """
        pairs, end = self._backend.encoded_pairs(prompt, answers), self._end if ends else ()
        return [(prefix, answer + end) for prefix, answer in pairs]

    def log_probs(self, pairs: Sequence[Pair]) -> list[Tensor]:
        """Return the log-probability of each token of the answer in each of the `pairs`.

        They have gradients.
        """
        return [
            logits.log_softmax(-1)[range(len(answer)), answer]
            for logits, (_, answer) in zip(self.logits(pairs), pairs, strict=True)
        ]

    def logits(self, pairs: Sequence[Pair]) -> list[Tensor]:
        """Return the logits that predict each token of the answer in each of the `pairs`."""
        # Nothing is read at an answer's last token, so answers that differ only there run once.
        distinct = {(prompt, answer[:-1]): (prompt, answer) for prompt, answer in pairs}
        by_input = dict(zip(distinct, self._logits(list(distinct.values())), strict=True))
        return [by_input[prompt, answer[:-1]] for prompt, answer in pairs]

    def _logits(self, pairs: Sequence[Pair]) -> list[Tensor]:
        if self.backbone.is_seq2seq:
            prompts, answers = map(list, zip(*pairs, strict=True))
            with self.backbone.around((), ()):
                return [
                    logits for (logits,) in self.backbone.batch(self._decoded, prompts, answers)
                ]
        rows = self._shared.logits(pairs, self.backbone.training_tokens)
        by_pair = {pair: logits[at] for logits, reads in rows for pair, at in reads.items()}
        return [by_pair[pair] for pair in pairs]

    @torch.no_grad()
    def states(self, pair: Pair, blocks: Sequence[int]) -> Tensor:
        """Return the output of some `blocks` at a prompt's end, and at each token of its answer.

        The shape is [block, 1 + tokens of the answer in `pair`, dimension].
        """
        seen: dict[int, Tensor] = {}

        def keep(block: int, module: Any, args: Any, output: Any) -> None:
            states = output if isinstance(output, Tensor) else output[0]
            seen[block] = states[0, -1 - len(pair[1]) :].float()

        modules = predicting_blocks(self.backbone)
        with ExitStack() as hooks:
            for block in blocks:
                hooks.enter_context(modules[block][-1].register_forward_hook(partial(keep, block)))
            # The last token of an answer is only predicted, so one is added.
            self.logits([(pair[0], pair[1] + pair[1][-1:])])
        return torch.stack([seen[block] for block in blocks])

    def encoding_once(self) -> AbstractContextManager[object]:
        """Reuse an encoder-decoder's encodings, within a block that changes only the decoder."""
        known = dict[Any, Any]()

        def remembered(encoder: Any, forward: Any, input_ids: Tensor, **inputs: Any) -> Any:
            if (key := tuple(map(tuple, input_ids.tolist()))) not in known:
                known[key] = forward(input_ids=input_ids, **inputs)
            return known[key]

        return wrap_forward([self.backbone.body] if self.backbone.is_seq2seq else [], remembered)

    def _decoded(self, prompts: list[Ids], answers: list[Ids]) -> Outputs:
        """Run an encoder-decoder, which reads a prompt once however many answers it has."""
        distinct = list(dict.fromkeys(prompts))
        rows = list(map(distinct.index, prompts))
        with skipping_padding(self.backbone, distinct, answers):
            encoded = EncodedPrompts(self.backbone, distinct)
            ids = self.backbone.padded([(encoded.start, *answer[:-1]) for answer in answers])
            logits, _ = encoded.step(ids["input_ids"], rows, use_cache=False)
        return [(row[: len(answer)],) for row, answer in zip(logits, answers, strict=True)]

    def _end_of_turn(self) -> Ids:
        """Return the token with which the template ends a reply, or else the end of a text."""
        tokens, ends = self.backbone.tokens, end_tokens(self.backbone)
        if "chat" in self._backend.info.capabilities:
            turns = [Message("user", "Hello.")._asdict(), Message("assistant", MARK)._asdict()]
            after = tokens.tokenizer.apply_chat_template(turns, tokenize=False).rpartition(MARK)[2]
            ends = ends & set(tokens.pieces(after)[:1]) or ends & set(tokens.pieces(after)) or ends
        usual = tokens.tokenizer.eos_token_id
        return (usual,) if usual in ends else tuple(sorted(ends)[:1])
