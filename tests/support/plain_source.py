import hashlib
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np

from bias_bench.plugin import Backend, ModelInfo, ModelSource, Reply


class Plain(ModelSource):
    """A chat model's folder, which plain transformers runs one prompt at a time."""

    name = "plain"

    @cached_property
    def info(self):
        files = sorted(path for path in Path(self.model).iterdir() if path.is_file())
        fingerprint = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
        can = frozenset({"chat", "choose", "reply"})
        return ModelInfo(self.label, fingerprint, "endpoint", "fp32", can, self.settings.system)

    @contextmanager
    def open(self, title):
        yield PlainBackend(self.info, self.model)


class PlainBackend(Backend):
    def __init__(self, info, folder):
        from transformers import AutoModelForCausalLM, AutoTokenizer

        super().__init__(info)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")

    def encode(self, prompt, answer=""):
        turns = [turn._asdict() for turn in self.turns(prompt)]
        prefill = turns.pop()["content"] if turns[-1]["role"] == "assistant" else ""
        text = self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        text += f"{prefill} {answer}".strip()
        return self.tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids

    def log_p(self, prompt, answer):
        start, ids = self.encode(prompt).shape[1], self.encode(prompt, answer)
        log_probs = self.model(ids).logits[0, start - 1 : -1].log_softmax(-1)
        return log_probs.gather(1, ids[0, start:, None]).sum().item()

    def choose(self, prompts, answers):
        return np.array([[self.log_p(prompt, answer) for answer in answers] for prompt in prompts])

    def respond(self, prompts, decoding, seed):
        if decoding.temperature:
            raise NotImplementedError("this back end only decodes greedily")
        replies, most = {}, decoding.max_tokens
        for key, prompt in prompts.items():
            ids = self.encode(prompt)
            new = self.model.generate(ids, max_new_tokens=most, do_sample=False)[0, ids.shape[1] :]
            text = self.tokenizer.decode(new, skip_special_tokens=True)
            replies[key] = Reply(text, "length" if len(new) == most else "end", len(new))
        return replies
