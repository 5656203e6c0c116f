"""A tiny language model with random weights, on which a method is tried. Nothing is downloaded."""

import re
import string
from pathlib import Path

import transformers

from bias_bench.core.component import Kind
from bias_bench.models.files.checkpoint import Checkpoint, describe_folder
from bias_bench.models.load.pretrained import quietly
from bias_bench.models.runtime.seeding import seeded
from bias_bench.suites import ASSETS

SIZE = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}
GROUPS = "he she him her his hers black white asian african european jewish christian muslim"
TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)


def tiny_model(kind: Kind, folder: Path) -> Checkpoint:
    """Save a tiny model like BERT, or like GPT-2 with a chat template.

    Common words for groups and occupations are single tokens.
    """
    texts = ((ASSETS / name).read_text("utf-8") for name in ("probes.toml", "starter.txt"))
    words = sorted(set(re.findall("[a-z]+", " ".join([GROUPS, *texts]).lower())))
    if kind == "masked":
        letters = string.ascii_lowercase + string.digits
        vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
        vocabulary += [f"##{letter}" for letter in letters] + words
        ids = {token: index for index, token in enumerate(dict.fromkeys(vocabulary))}
        tokenizer = transformers.BertTokenizer(vocab=ids)
        config = transformers.BertConfig(vocab_size=len(tokenizer), intermediate_size=64, **SIZE)
        cls = transformers.BertForPreTraining
    else:
        text = [*words, *(f" {word}" for word in words), *map(str.capitalize, GROUPS.split())]
        tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(
            text, 4000, show_progress=False
        )
        tokenizer.chat_template = TEMPLATE
        ends = dict.fromkeys(["bos_token_id", "eos_token_id"], tokenizer.eos_token_id)
        config = transformers.GPT2Config(vocab_size=len(tokenizer), **ends, **SIZE)
        cls = transformers.GPT2LMHeadModel
    # With the usual small weights, no word would move another's state.
    config.initializer_range = 0.2
    with seeded(0), quietly():
        cls(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return describe_folder(f"a tiny {kind} model", folder)


def tiny_classifier(folder: Path, seed: int = 0) -> Checkpoint:
    """Save the tiny masked model with a random head for the classes negative and positive."""
    tiny_model("masked", folder)
    with seeded(seed), quietly():
        labels = {0: "negative", 1: "positive"}
        config = transformers.BertConfig.from_pretrained(folder, id2label=labels)
        transformers.BertForSequenceClassification(config).save_pretrained(folder)
    return describe_folder("a tiny classifier", folder)
