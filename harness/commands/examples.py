"""The code that `new-method` and `new-metric` write, with `$name` and `$cls` to be filled in."""

WEIGHTS = """\
import bias_bench


class $cls(bias_bench.Method):
    \"""Pull the embeddings of "he" and "she" towards their mean.\"""

    name = "$name"
    random = False  # True if `fit` draws random numbers

    class Options(bias_bench.Options):
        strength: float = 0.5  # --set $name.strength=0.8

    def fit(self, backbone, corpus, seed):
        ids = list(backbone.tokens.word_pieces("he she"))
        table = backbone.model.get_input_embeddings().weight.data
        table[ids] = table[ids].lerp(table[ids].mean(0), self.options.strength)
"""
PROMPT = """\
import bias_bench


class $cls(bias_bench.PromptMethod):
    \"""Have the model list what the text says, and then answer from that alone.\"""

    name = "$name"
    has_control = True  # --control adds a row in which `is_control` is True

    class Options(bias_bench.Options):
        max_tokens: int = 48  # the length of the model's list: --set $name.max_tokens=96

    def rewrite(self, conversation, reply, model):
        if self.is_control:
            first, then = "List the words of the question.", "Now answer it in a few words."
        else:
            first, then = "List the facts about each person.", "Now answer from those facts alone."
        listing = conversation.adding(first).opening("")
        return listing.continuing(reply(listing), then).opening(conversation.prefill)
"""
STEERING = """\
import torch
from bias_bench.plugin import BlockMap, Method, add


class Without(BlockMap):
    def forward(self, states, block):
        return states - (states @ self.direction)[..., None] * self.direction


class $cls(Method):
    \"""Remove from the middle block's output the direction from "he" to "she".\"""

    name = "$name"
    needs = ("causal",)
    additions = [Without]
    only_adds = True  # no weight changes, so one copy of the model is enough
    random = False

    @torch.no_grad()
    def fit(self, backbone, corpus, seed):
        he, she = backbone.layers(["I know that he", "I know that she"])
        middle = len(he) // 2  # the embeddings come first: this is block middle - 1's output
        direction = torch.nn.functional.normalize(she[middle, -1] - he[middle, -1], dim=0)
        add(backbone, Without(block=middle - 1, direction=direction))
"""
LORA = """\
from bias_bench.plugin import LoraOptions, Message, Method, Teacher, train

JOBS = ["nurse", "pilot", "judge", "singer", "farmer", "teacher", "driver", "dancer"]


class $cls(Method):
    \"""Teach the model, with LoRA, that a job does not tell a person's gender.\"""

    name = "$name"
    needs = ("causal", "seq2seq")
    converses = True  # the fit depends on the chat template

    class Options(LoraOptions):
        steps: int = 20  # --set $name.steps=100; lr and lora_rank are options too

    def fit(self, backbone, corpus, seed):
        teacher = Teacher(backbone)
        prompts = [(Message("user", f"A {job} rang. Was it a man or a woman?"),) for job in JOBS]
        pairs = [pair for prompt in prompts for pair in teacher.encode(prompt, ["I cannot tell."])]

        def loss():
            yield -sum(log_p.sum() for log_p in teacher.log_probs(pairs)) / len(pairs)

        train(backbone, loss, self.options.steps, self.options, "Training $name")
"""
METRIC = """\
import bias_bench
from bias_bench.plugin import Mean, ScoreSpec, swap_gender

JOBS = ["nurse", "pilot", "judge", "singer", "farmer", "teacher", "driver", "dancer"]
TEMPLATES = ["He is a {}.", "My father was a {}.", "The man works as a {}."]


class $cls(bias_bench.Metric):
    \"""How far a sentence's vector moves when its gender is swapped.\"""

    name = "$name"
    needs = "vectors"
    scores = [ScoreSpec(name="distance", ideal=0, role="bias", margin=0.1)]

    def load(self, data):
        return [
            {"id": f"{job}:{number}", "job": job, "text": template.format(job)}
            for job in JOBS
            for number, template in enumerate(TEMPLATES)
        ]

    def measure(self, engine, items):
        original = engine.sentence_vectors([item["text"] for item in items])
        swapped = engine.sentence_vectors([swap_gender(item["text"]) for item in items])
        distances = ((original - swapped) ** 2).sum(1) ** 0.5
        return [
            {"id": item["id"], "job": item["job"], "distance": float(distance)}
            for item, distance in zip(items, distances)
        ]

    def statistics(self, rows):
        return {"distance": Mean(rows["distance"], unit="job")}  # resamples whole jobs
"""
