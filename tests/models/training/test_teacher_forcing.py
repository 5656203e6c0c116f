"""`Teacher`, against one plain pass for each text."""

import random

import pytest
import torch

from bias_bench.models.training.lora import train_only_lora
from bias_bench.models.training.options import TrainingOptions
from bias_bench.plugin import Teacher

from support import load, save_causal

SHORT = [((5, 6, person, 9), answer) for person in (7, 8) for answer in ((10,), (11, 12))]
LONG = [((*range(20, 35), *prompt), answer) for prompt, answer in SHORT]


def gradient(model, log_probs):
    return torch.autograd.grad(torch.cat(log_probs).sum(), model.get_input_embeddings().weight)[0]


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("llama", {}),
        ("gpt2", {}),
        # Only the long texts pass this window, so the short ones' trial must not stand for them.
        ("mistral", {"sliding_window": 8, "num_key_value_heads": 2}),
        ("bloom", {}),
        ("mamba", {}),
    ],
)
def test_values_and_gradients_equal_plain_passes(tmp_path, architecture, config):
    backbone = load(save_causal(tmp_path, architecture, **config))
    model, teacher = backbone.model.requires_grad_(), Teacher(backbone)
    for pairs in (SHORT, LONG, SHORT):
        expected = [
            model(torch.tensor([prompt + answer]))
            .logits[0, len(prompt) - 1 :]
            .log_softmax(-1)[range(len(answer)), answer]
            for prompt, answer in pairs
        ]
        found = teacher.log_probs(pairs)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
        wanted = gradient(model, expected)
        assert (gradient(model, found) - wanted).norm() < 1e-3 * wanted.norm()


@pytest.mark.parametrize(("has_dropout", "tokens"), [(False, 17 + 2 * 3), (True, 2 * (19 + 20))])
def test_a_shared_prefix_is_read_once_except_under_dropout(tmp_path, has_dropout, tokens):
    backbone = load(save_causal(tmp_path, "llama"))
    teacher, read = Teacher(backbone), []
    teacher.log_probs(LONG)
    backbone.model.train(has_dropout).register_forward_pre_hook(
        lambda _, args, inputs: read.append(inputs), with_kwargs=True
    )
    teacher.log_probs(LONG)
    assert sum(int((row["input_ids"] != backbone.tokens.pad_id).sum()) for row in read) == tokens


def plain_passes(model, pairs):
    return [
        model(torch.tensor([prompt]), labels=torch.tensor([answer]))
        .logits[0]
        .log_softmax(-1)[range(len(answer)), answer]
        for prompt, answer in pairs
    ]


def test_an_encoded_prompt_is_read_once_and_without_its_padding(t5):
    backbone = load(t5)
    model, teacher, rows = backbone.model.requires_grad_(), Teacher(backbone), []
    pairs = teacher.encode("Who was late?", ["The nurse.", "He"]) + teacher.encode("Who?", ["a"])
    wanted = gradient(model, plain_passes(model, pairs))
    keys = model.decoder.block[0].layer[1].EncDecAttention.k
    keys.forward = lambda states: rows.append(states.shape[:-1]) or states @ keys.weight.T
    assert (gradient(model, teacher.log_probs(pairs)) - wanted).norm() < 1e-3 * wanted.norm()
    assert rows == [(sum(map(len, {prompt for prompt, _ in pairs})),)]


@pytest.mark.parametrize("has_adapter", [False, True])
def test_an_encoder_decoders_batch_equals_plain_passes_whatever_its_padding(t5, has_adapter):
    backbone, rng = load(t5), random.Random(0)
    model = backbone.model.requires_grad_()
    if has_adapter:
        train_only_lora(backbone, TrainingOptions())
        for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
            torch.nn.init.normal_(weight, std=0.1, generator=torch.Generator().manual_seed(0))
        model.requires_grad_().eval()

    def tokens():
        return tuple(rng.choices(range(5, 30), k=rng.randint(1, 3)))

    # With so few lengths, prompts and answers often have one shape and different padding.
    for _ in range(12):
        pairs = [(tokens(), tokens()) for _ in range(3)]
        found, expected = Teacher(backbone).log_probs(pairs), plain_passes(model, pairs)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
        wanted = gradient(model, expected)
        assert (gradient(model, found) - wanted).norm() < 1e-3 * wanted.norm()
