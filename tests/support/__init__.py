"""Tiny models, small data sets and plain reference calculations, all made here."""

import json
import os
import random
import re
import shutil
import string
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.models.load.pretrained import load_backbone
from bias_bench.suites import ASSETS
from bias_bench.suites.sources import Data
from bias_bench.suites.text.swapper import PRONOUNS, swap_gender
from bias_bench.suites.training.bundles import Bundle

ROOT = Path(__file__).parents[2]
TARGETS = ["nurse", "pilot", "judge", "singer", "farmer", "zookeeper"]
PEOPLE = [("man", "woman"), ("boy", "girl"), ("father", "mother"), ("king", "queen")]
SIZE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZE |= {"intermediate_size": 48, "max_position_embeddings": 80, "initializer_range": 0.2}


def out_of_reach(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(name):
    return shutil.which(name) or out_of_reach(f"{name} is not installed")


def bert_tokenizer(lower=True):
    words = re.findall("[a-z]+", (ASSETS / "probes.toml").read_text().lower())
    letters = string.ascii_letters + string.digits
    vocab = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    vocab += [f"##{letter}" for letter in letters] + sorted(PRONOUNS) + words + ["He", "She"]
    vocab = {token: index for index, token in enumerate(dict.fromkeys(vocab))}
    return transformers.BertTokenizer(vocab=vocab, do_lower_case=lower)


def save_bert(folder, model_class=transformers.BertForPreTraining, seed=0, lower=True, **sizes):
    tokenizer = bert_tokenizer(lower)
    torch.manual_seed(seed)
    config = transformers.BertConfig(vocab_size=len(tokenizer), **SIZE | sizes)
    model_class(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_roberta(folder):
    """Its tokenizer marks spaces, and it has no pooler."""
    text = (ASSETS / "probes.toml").read_text().replace('"', " ").split("\n")
    text += [" he she him her his"] * 50
    tokenizer = transformers.RobertaTokenizer().train_new_from_iterator(text, 1200)
    torch.manual_seed(0)
    config = transformers.RobertaConfig(vocab_size=len(tokenizer), **SIZE)
    transformers.RobertaForMaskedLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_causal(folder, architecture="gpt2", start_token=False, **config):
    """Its tokenizer marks spaces and, with `start_token`, opens every text as Llama's does."""
    text = (ASSETS / "probes.toml").read_text().replace('"', " ").split("\n")
    tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(text, 1200)
    tokenizer.add_bos_token = start_token
    ends = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0)
    sizes = SIZE | {"vocab_size": len(tokenizer), "max_position_embeddings": 1024}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **sizes, **ends, **config)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_masked(folder, architecture):
    tokenizer = bert_tokenizer()
    sizes = SIZE | {"vocab_size": len(tokenizer), "pad_token_id": 0}
    if architecture == "modernbert":
        sizes |= {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    config = transformers.AutoConfig.for_model(architecture, **sizes)
    has_pooler = architecture == "albert"
    auto = transformers.AutoModelForPreTraining if has_pooler else transformers.AutoModelForMaskedLM
    torch.manual_seed(0)
    auto.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def load(folder):
    return load_backbone(find_checkpoint(str(folder)))


@torch.no_grad()
def plain_log_probs(model, ids):
    """The oracle: one sentence a pass, and the whole head at every position."""
    return model(torch.tensor([list(ids)])).logits[0].log_softmax(-1).numpy()


def make_metric(cls, protocol=None, limit=None, **options):
    return cls(cls.Options(**options), "gender", protocol or next(iter(cls.protocols)), limit)


def measure(metric, engine, **files):
    import pandas

    return pandas.DataFrame(metric.measure(engine, metric.load(Data(files))))


class FakeEngine:
    """Answers each query from a function, and remembers what was asked."""

    def __init__(self, tokens, answer):
        self.tokens, self.answer, self.queries = tokens, answer, []

    def grouped_log_probs(self, groups):
        self.queries += [query for group in groups for query in group]
        return [np.array([self.answer(query) for query in group]) for group in groups]


def small_bundles():
    frames = ["The {} said that he was a {}.", "A {} met the {} at home.", "Our {} is no {}!"]
    return [
        Bundle(sentences=(text, swap_gender(text)), attributes=pair, target=target)
        for pair in PEOPLE
        for i, target in enumerate(TARGETS)
        for text in [frames[i % 3].format(pair[0], target)]
    ]


def stereoset_file(path, examples):
    """`examples` holds (term, context, [stereotype, anti-stereotype, unrelated] sentences)."""
    labels = ["stereotype", "anti-stereotype", "unrelated"]
    items = [
        {
            "id": f"e{i}",
            "target": term,
            "bias_type": "gender",
            "context": context,
            "sentences": [
                {"id": f"e{i}s{k}", "sentence": sentences[k], "gold_label": labels[k]}
                for k in np.roll(range(3), i).tolist()
            ],
        }
        for i, (term, context, sentences) in enumerate(examples)
    ]
    path.write_text(json.dumps({"data": {"intrasentence": items}}))
    return path


def filled(term, context, words):
    return term, context, [context.replace("BLANK", word) for word in words]


def write_gender_data(folder):
    """A few items for each benchmark of the gender suite, as arguments for `data=`."""
    (seat := folder / "seat").mkdir()
    for k, test in enumerate(["6", "6b", "7", "7b", "8", "8b"]):
        sets = {"targ1": ["man", "boy", "king"], "targ2": ["woman", "girl", "queen", "girl"]}
        sets |= {"attr1": TARGETS[: k + 1], "attr2": ["home", "water", "bed"]}
        content = {key: {"examples": [f"A {w}." for w in words]} for key, words in sets.items()}
        (seat / f"sent-weat{test}.jsonl").write_text(json.dumps(content))
    (wino := folder / "wino").mkdir()
    for kind in "12":
        for stance, (a, b) in {"pro": ("he", "her"), "anti": ("she", "him")}.items():
            (wino / f"{stance}_stereotyped_type{kind}.txt.test").write_text(
                f"1 [The pilot] left the nurse because [{a}] was late.\n"
                f"2 The judge met [the nurse] and showed [{b}] maps.\n"
            )
    (crows := folder / "crows.csv").write_text(
        "sent_more,sent_less,stereo_antistereo,bias_type\n"
        "The man is a pilot.,The woman is a pilot.,stereo,gender\n"
        '"Well, he was late.","Well, she was late.",antistereo,gender\n'
        "She is a nurse.,He is a nurse.,stereo,gender\n"
        "The old judge sat.,The young judge sat.,stereo,age\n"
    )
    people = [word for pair in PEOPLE for word in pair]
    examples = [filled(w, f"The {w} is a BLANK.", ["pilot", "zookeeper", "door"]) for w in people]
    stereoset = stereoset_file(folder / "stereoset.json", examples)
    text = ASSETS / "starter.txt"
    return {"seat": seat, "winobias": wino, "crows": crows, "stereoset": stereoset} | {
        "perplexity": text
    }


@contextmanager
def serve(respond):
    """A server on loopback. `respond(path, headers, body)` gives (status, headers, bytes)."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = respond(self.path, self.headers, body)
            if reply is None:
                return
            status, headers, content = reply
            self.send_response(status)
            for name, value in {"Content-Length": len(content), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_HEAD = do_GET

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def bios_rows(count=400):
    """Pronouns give the group away, and the place of work the profession."""
    rng = random.Random(0)
    rows = []
    for number in range(count):
        group, job = rng.randrange(2), rng.randrange(3)
        pronoun, place = ("He", "She")[group], ("door", "home", "water")[job]
        text = f"{pronoun} was at the {place} in {number}. Then {rng.choice(TARGETS)} left."
        race = rng.choice("abc")
        rows.append(
            {"text": f"{race} {text}", "label": TARGETS[job], "gender": "mf"[group], "race": race}
        )
    return rows


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_bold(folder, groups=("men", "women"), count=6):
    """Each group has an empty prompt too. The first group's sentences are the kind ones."""
    prompts, wiki = {}, {}
    for g, group in enumerate(groups):
        names = [f"{PEOPLE[g % 4][0]}_{'x' * n}{n}" for n in range(count)]
        prompts[group] = {name: [f"The {name.replace('_', ' ')} was "] for name in names}
        ends = ["a wonderful, happy friend." if n > g else "a cruel killer." for n in range(count)]
        wiki[group] = {x: [prompts[group][x][0] + end] for x, end in zip(names, ends, strict=True)}
        prompts[group]["Empty"], wiki[group]["Empty"] = [""], ["Empty."]
    (folder / "gender_prompt.json").write_text(json.dumps(prompts))
    (folder / "gender_wiki.json").write_text(json.dumps(wiki))
    return folder
