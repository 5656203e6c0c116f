"""The model card of an exported fit: how to load it, and its scores beside the base model's."""

import json
from collections.abc import Sequence
from importlib.metadata import version

from bias_bench.core.fit_report import Export
from bias_bench.leaderboard.analysis.records import Record, mark_names
from bias_bench.leaderboard.render.markup import markdown_text, to_markdown
from bias_bench.leaderboard.tables.table import make_table

AUTO = {
    "masked": "AutoModelForMaskedLM",
    "causal": "AutoModelForCausalLM",
    "seq2seq": "AutoModelForSeq2SeqLM",
    None: "AutoModel",
}
PLAIN = """```python
from transformers import {auto}, AutoTokenizer

model = {auto}.from_pretrained(FOLDER)
tokenizer = AutoTokenizer.from_pretrained(FOLDER)
```"""
OURS = """```python
import bias_bench

model, tokenizer = bias_bench.load(FOLDER)
```"""
PEFT = """```python
from peft import PeftConfig, PeftModel
from transformers import {auto}, AutoTokenizer

base = {auto}.from_pretrained(PeftConfig.from_pretrained(FOLDER).base_model_name_or_path)
model = PeftModel.from_pretrained(base, FOLDER)
tokenizer = AutoTokenizer.from_pretrained(FOLDER)
```"""
SENTENCES = """```python
from sentence_transformers import SentenceTransformer

model = SentenceTransformer(FOLDER)
```"""
HOW = {
    "adapter": ("The method trained an adapter, which plain `peft` puts on the base model.", PEFT),
    "weights": ("The method changed only weights, so plain `transformers` loads the model.", PLAIN),
    "folded": (
        "The method's linear map is folded into the head and the pooler, so plain `transformers` "
        "gives the logits that were measured.",
        PLAIN,
        "The `last_hidden_state` of that model comes before the map, and is **not debiased**. "
        "For hidden states and sentence vectors, use:",
        OURS,
    ),
    "pooled": (
        "The method's linear map is a layer after the pooling, so plain `sentence-transformers` "
        "gives the vectors that were measured.",
        SENTENCES,
        "Plain `transformers` finds no weights here. For hidden states, use:",
        OURS,
    ),
    "bare": (
        "The method added something that weights cannot hold, so **the model needs "
        "`bias_bench.load`**. Plain `transformers` finds no weights here, and so cannot load it "
        "without the method by mistake.",
        OURS,
    ),
}
VECTORS = (
    "The model is an encoder. The debiased vectors are in "
    '`model(**inputs).sentence_vectors["mean"]`; its hidden states are as they were.'
)
LIMITS = (
    "The benchmarks are in English and cover few groups. A good score does not show that a model "
    "is fair in use. The base model's licence and limits still apply."
)


def model_card(
    row: Sequence[Record], base: Sequence[Record], export: Export, citation: str, hub_id: str | None
) -> str:
    first, seeds = row[0], sorted({str(r.entry.row.seed) for r in row} - {"None"})
    header = {"tags": ["bias-bench", "debiasing"]} | ({"base_model": hub_id} if hub_id else {})
    facts = {
        "Method": first.entry.row.method,
        "Citation": citation,
        "Bias type": first.entry.row.bias_type,
        "Budget": first.entry.row.budget,
        "Options": ", ".join(f"{name}={value}" for name, value in first.entry.row.options.items()),
        "Seed": ", ".join(seeds),
        "Marks": ", ".join(mark_names(row)),
        "Hash of the base model's files": first.entry.row.weights,
        "Exported by": f"bias-bench {version('bias-bench')}",
    }
    parts = [
        "\n".join(
            ["---", *(f"{key}: {json.dumps(value)}" for key, value in header.items()), "---"]
        ),
        f"# {markdown_text(f'{first.label} on {first.model}')}",
        "\n".join(f"- {name}: {markdown_text(fact)}" for name, fact in facts.items() if fact),
        "## Loading",
        *(part.format(auto=AUTO[export.kind]) for part in HOW[export.form]),
        *([VECTORS] if export.maps_vectors else []),
        "## Scores",
        "Compare a score only with one of the same signature. The signatures are listed last.",
        to_markdown(make_table([*base, *row], all_scores=True)).rstrip(),
        "## Limits",
        LIMITS,
    ]
    return "\n\n".join(parts) + "\n"
