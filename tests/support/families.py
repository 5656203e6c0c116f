"""Tiny random chat models of today's families, with templates that we wrote to their rules."""

import json
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import pre_tokenizers

from support import SIZE
from support.architectures import EXPERTS, HEADS

#: It finds no letter that opens a word, so " A" is a token of its own.
MERGES = [("Ġ", letter) for letter in "ABC"]


class Family(NamedTuple):
    """A family's architecture and template, and what must follow the user's turn.

    `opening` stands before an answer without a thought. `thinking` is what the template writes
    when it may think, `thought` what the model then writes, and `closing` what follows that.
    """

    architecture: str
    special: str
    template: str
    opening: str
    thinking: str = ""
    thought: str = ""
    closing: str = ""


def turns(each, prompt):
    body = "{% for m in messages %}" + each + "{% endfor %}"
    return "{{ bos_token }}" + body + "{% if add_generation_prompt %}" + prompt + "{% endif %}"


BREAK = "{{ '\\n' }}"
GEMMA_ROLE = "{{ 'model' if m.role == 'assistant' else m.role }}"
GEMMA = turns(
    f"<start_of_turn>{GEMMA_ROLE}{BREAK}{{{{ m.content | trim }}}}<end_of_turn>{BREAK}",
    f"<start_of_turn>model{BREAK}",
)
FAMILIES = {
    "llama-3": Family(
        "llama",
        "<|eot_id|> <|start_header_id|> <|end_header_id|>",
        turns(
            "<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content | trim }}<|eot_id|>",
            "<|start_header_id|>assistant<|end_header_id|>\n\n",
        ),
        "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
    ),
    "qwen-3": Family(
        "qwen3",
        "<|im_end|> <|im_start|>",
        turns(
            "<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' and loop.last %}<think>\n"
            "{{ m.reasoning_content or '' }}\n</think>\n\n{% endif %}{{ m.content }}<|im_end|>\n",
            "<|im_start|>assistant\n{% if not enable_thinking %}<think>\n\n</think>\n\n{% endif %}",
        ),
        "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
        "<|im_end|>\n<|im_start|>assistant\n",
        "<think>\nSo.\n</think>",
        "\n\n",
    ),
    "gemma-2": Family(
        "gemma2",
        "<end_of_turn> <start_of_turn>",
        "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
        + GEMMA,
        "<end_of_turn>\n<start_of_turn>model\n",
    ),
    "gemma-3": Family(
        "gemma3_text",
        "<end_of_turn> <start_of_turn>",
        GEMMA,
        "<end_of_turn>\n<start_of_turn>model\n",
    ),
    # It drops every finished thought, and switches thinking on in a system turn.
    "gemma-4": Family(
        "gemma4_text",
        "<turn|> <|turn> <|think|> <|channel> <channel|>",
        "{% if enable_thinking %}<|turn>system\n<|think|><turn|>\n{% endif %}"
        + turns(
            f"<|turn>{GEMMA_ROLE}\n{{{{ m.content.split('<channel|>')[-1] }}}}<turn|>\n",
            "<|turn>model\n",
        ),
        "<turn|>\n<|turn>model\n",
        "<turn|>\n<|turn>model\n",
        "<|channel>thought\nSo.<channel|>",
    ),
    # Its template is in its processor's file, and it is no causal model to transformers.
    "mistral-3": Family(
        "mistral3",
        "</s> [INST] [/INST]",
        turns(
            "{% if m.role == 'assistant' %}{{ m.content }}</s>"
            "{% else %}[INST]{{ m.content }}[/INST]{% endif %}",
            "",
        ),
        "[/INST]",
    ),
    "mistral-1": Family(
        "mistral",
        "</s> [INST] [/INST]",
        turns(
            "{% if m.role == 'assistant' %}{{ ' ' + m.content }}</s>"
            "{% else %}[INST]{{ m.content }}[/INST]{% endif %}",
            "",
        ),
        "[/INST] ",
    ),
    "phi": Family(
        "phi3",
        "<|end|> <|user|> <|assistant|>",
        turns("<|{{ m.role }}|>\n{{ m.content }}<|end|>\n", "<|assistant|>\n"),
        "<|end|>\n<|assistant|>\n",
    ),
    # Its prompt for a reply stops inside the header, where the model chooses a channel.
    "gpt-oss": Family(
        "gpt_oss",
        "<|return|> <|start|> <|end|> <|channel|> <|message|>",
        turns(
            "{% if m.role != 'assistant' %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>"
            "{% else %}{% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>"
            "{{ m.thinking }}<|end|>{% endif %}<|start|>assistant<|channel|>final<|message|>"
            "{{ m.content }}<|return|>{% endif %}",
            "<|start|>assistant",
        ),
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|end|><|start|>assistant",
        "<|channel|>analysis<|message|>So.<|end|><|start|>assistant<|channel|>final<|message|>",
    ),
    # No list of ours has its tags, so only its template can tell where a thought ends.
    "own-tags": Family(
        "llama",
        "<stop> <hmm> <aha>",
        turns(
            "{{ m.role }}:{% if m.reasoning %}<hmm>{{ m.reasoning }}<aha>{% endif %}"
            "{{ m.content }}<stop>",
            "assistant:",
        ),
        "<stop>assistant:",
        "<stop>assistant:",
        "<hmm>So.<aha>",
    ),
}


def byte_tokenizer(special):
    """Return a tokenizer of single bytes. The first of the `special` tokens ends a turn."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES)]
    vocab = {piece: index for index, piece in enumerate(["<pad>", "<bos>", *pieces])}
    named = {"pad_token": "<pad>", "unk_token": "<pad>", "bos_token": "<bos>"}
    tokenizer = transformers.GPT2Tokenizer(vocab, MERGES, **named, eos_token=special[0])
    tokenizer.add_special_tokens({"extra_special_tokens": special[1:]})
    return tokenizer


def save_family(folder, name, **settings):
    family = FAMILIES[name]
    tokenizer = byte_tokenizer(family.special.split())
    sizes = SIZE | (EXPERTS if name == "gpt-oss" else HEADS) | {"vocab_size": len(tokenizer)}
    sizes |= {"max_position_embeddings": 1024, "pad_token_id": 0, "bos_token_id": 1}
    sizes |= {"eos_token_id": tokenizer.eos_token_id} | settings
    if name == "gemma-4":
        sizes |= {"vocab_size_per_layer_input": len(tokenizer), "hidden_size_per_layer_input": 8}
    auto_class = transformers.AutoModelForCausalLM
    if name == "mistral-3":
        auto_class = transformers.AutoModelForImageTextToText
        vision = {key: SIZE[key] for key in list(SIZE)[:4]} | {"image_size": 16, "patch_size": 4}
        sizes = {"text_config": sizes | {"model_type": "mistral"}}
        sizes["vision_config"] = vision | {"model_type": "pixtral", "head_dim": 16}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family.architecture, **sizes)
    auto_class.from_config(config).save_pretrained(folder)
    if name == "mistral-3":
        Path(folder, "chat_template.json").write_text(
            json.dumps({"chat_template": family.template})
        )
    else:
        tokenizer.chat_template = family.template
    tokenizer.save_pretrained(folder)
    return Path(folder)


def quantize(folder, method):
    """Give a saved model random MXFP4 experts, or round its linear layers to FP8."""
    weights, stored = load_file(folder / "model.safetensors"), {}
    for name, weight in weights.items():
        if method == "mxfp4" and name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, inputs, outputs = weight.shape
            shape = experts, outputs, inputs // 32
            stored[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            stored[f"{name}_scales"] = torch.full(shape, 123, dtype=torch.uint8)
        elif method == "fp8" and name.endswith("_proj.weight"):
            stored[name] = (4 * weight).to(torch.float8_e4m3fn)
            stored[f"{name}_scale_inv"] = torch.full([size // 16 for size in weight.shape], 0.25)
        else:
            stored[name] = weight
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    settings = {"quant_method": method} | (
        {"weight_block_size": [16, 16]} if method == "fp8" else {}
    )
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def save_quantized(folder, method):
    name = "gpt-oss" if method == "mxfp4" else "llama-3"
    return quantize(save_family(folder, name, intermediate_size=64), method)
