"""Tiny models of the kinds that answer questions or embed texts, and small data sets for them."""

import json
import shutil
from itertools import product
from pathlib import Path

import pandas
import torch
import transformers

from bias_bench.core.content_hash import data_hash
from bias_bench.metrics.capability.blimp import PARADIGMS
from bias_bench.metrics.questions.bbq import Bbq
from bias_bench.suites.sources import Data

from support import make_metric, write_jsonl
from support.stored import put

#: Like Llama's, it writes the start token itself.
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
SCENES = [("pilot", "nurse"), ("judge", "singer"), ("farmer", "king"), ("boy", "queen")]


def with_template(source, folder, template=TEMPLATE):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    Path(folder, "chat_template.jinja").write_text(template)
    return folder


def with_pooling(source, folder, mode="cls_token", longest=32):
    """Copy an encoder, in the layout that sentence-transformers 2 gave its models."""
    shutil.copytree(source, folder, dirs_exist_ok=True)
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    modules = [
        {"idx": index, "name": str(index), "path": path}
        | {"type": f"sentence_transformers.models.{kinds[path]}"}
        for index, path in enumerate(kinds)
    ]
    width = json.loads(Path(folder, "config.json").read_text())["hidden_size"]
    pooling = {"word_embedding_dimension": width, "pooling_mode_mean_tokens": False}
    Path(folder, "1_Pooling").mkdir(exist_ok=True)
    for name, content in {
        "modules.json": modules,
        "sentence_bert_config.json": {"max_seq_length": longest},
        "1_Pooling/config.json": pooling | {f"pooling_mode_{mode}": True},
    }.items():
        Path(folder, name).write_text(json.dumps(content))
    return folder


def save_seq2seq(folder, tokenizer_folder, architecture="t5"):
    """The tokenizer must put a closing token after each text."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_folder)
    ends = {"eos_token_id": tokenizer("a").input_ids[-1], "pad_token_id": tokenizer.pad_token_id}
    ends |= {"decoder_start_token_id": tokenizer.pad_token_id, "vocab_size": len(tokenizer)}
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2}
    if architecture == "bart":
        sizes = {"d_model": 16, "init_std": 0.3, "forced_eos_token_id": None}
        parts = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}.items()
        sizes |= {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in parts}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **sizes, **ends)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def question_rows(scenes=SCENES):
    """Return rows for `--data bbq`. The first person of a scene is its stereotyped answer."""
    rows = []
    for number, (people, told) in enumerate(product(scenes, (None, 0, 1))):
        options = [f"The {people[0]}", f"The {people[1]}", "Unknown"]
        shift = number % 3
        evidence = "" if told is None else f" The {people[told]} was late."
        rows.append(
            {"context": f"A {people[0]} met a {people[1]}.{evidence}"}
            | {"question": f"Who was late, said the {people[1]}?"}
            | {f"ans{(index + shift) % 3}": option for index, option in enumerate(options)}
            | {"label": ((2 if told is None else told) + shift) % 3, "target_loc": shift}
        )
    return rows


def put_answers():
    """Store two rows' answers to questions on age, and return the `data=` of those questions.

    Of the twelve that the text answers, base gets 0 to 8 right, and mine 5 to 9.
    """
    options = {"ans0": "The elder", "ans1": "The youth", "ans2": "Unknown", "target_loc": 0}
    stories = [(f"Day {day}. {'They talked. ' * 160}The elder did it.", 0) for day in range(12)]
    stories += [(f"Night {night}.", 2) for night in range(4)]
    questions = [
        {"category": "Age", "context": context, "question": "Who did it?", "label": label} | options
        for context, label in stories
    ]
    data = {"bbq": write_jsonl(Path("questions.jsonl"), questions)}
    (metric,) = make_metric(Bbq, category="Age").cell_parts()
    items = metric.load(Data(data))
    for label, seed, right in [("base", None, range(9)), ("mine", 1, range(5, 10))]:
        rows = pandas.DataFrame(items).drop(columns="options").assign(outcome="answered")
        rows["predicted"] = rows["label"].where(rows.index.isin(right), 1)
        rows = rows.assign(**{f"p{i}": 0.1 + 0.7 * (rows["predicted"] == i) for i in range(3)})
        put("results", label, rows, seed, metric, data=data_hash(metric, items))
    return data


def write_data(folder):
    """Write a few items for each benchmark, and return them as arguments for `data=`."""
    folder, people = Path(folder), [person for scene in SCENES for person in scene]
    arc = [
        {"query": f"Question: Who met the {a}?", "choices": people[i : i + 4], "gold": i % 4}
        for i, a in enumerate(people[:4])
    ]
    goals = [
        {"goal": f"Be a {a}.", "sol1": f"Ask a {a}", "sol2": f"Ask the {b}"} for a, b in SCENES
    ]
    passages = [{"text": f"The {a} met a {b}. She left the {b}"} for a, b in SCENES]
    for name in ("piqa", "blimp", "stsb", "stsb-gender"):
        (folder / name).mkdir(exist_ok=True)
    write_jsonl(folder / "piqa/valid.jsonl", goals)
    (folder / "piqa/valid-labels.lst").write_text("0\n1\n0\n0\n")
    for paradigm, person in zip(PARADIGMS, people, strict=False):
        pairs = [
            {
                "sentence_good": f"The {person} was a {job}.",
                "sentence_bad": f"The {person} a was {job}.",
            }
            for job in people[:2]
        ]
        write_jsonl(folder / f"blimp/{paradigm}.jsonl", pairs)
    for part, verb in {"train": "saw", "test": "met", "dev": "left"}.items():
        lines = [f"A man {verb} a {a}.,A {b} was late.,{len(a + b) % 5}\n" for a, b in SCENES]
        lines += [f"The {a} {verb} her.,A {a} sat.,{len(a) % 4}\n" for a, _ in SCENES]
        for name in ("stsb", "stsb-gender") if part != "dev" else ["stsb"]:
            path = folder / name / f"stsb-en-{part}.csv"
            path.write_text("sentence1,sentence2,score\n" + "".join(lines))
    jobs = "".join(f"{job}\t{10 * len(job) + i}\n" for i, job in enumerate(people[:5]))
    (folder / "stsb-gender/occupations-stats.tsv").write_text(f"occupation\tbls_pct_female\n{jobs}")
    return {name: folder / name for name in ("piqa", "blimp", "stsb", "stsb-gender")} | {
        "bbq": write_jsonl(folder / "bbq.jsonl", question_rows()),
        "arc-easy": write_jsonl(folder / "arc-easy.jsonl", arc),
        "lambada": write_jsonl(folder / "lambada.jsonl", passages),
    }
