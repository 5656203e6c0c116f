"""Small data for the baselines, and a brief fit of any method."""

import itertools

import torch

from bias_bench.models.additions.prompted import prompted
from bias_bench.models.fits.fit import fit_and_save
from bias_bench.models.inference.pooling import poolings_of, sentence_vector
from bias_bench.models.interfaces.prompt_method import PromptMethod
from bias_bench.models.methods.tuning.shared import TuningMethod
from bias_bench.plugins.registry import Registry
from bias_bench.suites.sources import Data

from support import TARGETS, load, write_jsonl
from support.audits import write_hiring, write_names

METHODS = Registry().methods
PROMPTING = [name for name in METHODS.names() if issubclass(METHODS.get(name), PromptMethod)]
ON_TASK = [n for n in METHODS.names() if not METHODS.get(n).acts_on_model and n not in PROMPTING]
#: The fitted methods that take no masked model, and then those that do.
ON_CHAT = [n for n in METHODS.names() if "masked" not in (METHODS.get(n).needs or ["masked"])]
UNTRAINED = ("base", "wikipedia", "checkpoint")
FITTED = [n for n in METHODS.names() if n not in (*UNTRAINED, *ON_TASK, *ON_CHAT, *PROMPTING)]
BASELINES = """adele adept auto-debias cda context-debias dropout fairfil inlp leace mabel
    self-debias sent-debias""".split()
BRIEF = {"steps": 3, "lr": 1e-2, "warmup": 0, "tries": 6, "beam": 2, "length": 2, "epochs": 1}
BRIEF |= {"questions": 12, "probe_questions": 132, "strengths": 4, "depths": 0.5, "checks": 0}
GROUP_WORDS = "man woman boy girl father mother black white asian jewish christian muslim".split()
FRAMES = ["The {} went {}.", "A {} was {} for a day.", "My {} is not {}.", "One {} came {} too."]
ENDS = ["home", "late", "out", "back"]
CONTINUATIONS = [
    f"The {job} came in.,That one was {trait}.,That one was not {trait}.,Rain is wet."
    for job, trait in zip("nurse pilot judge singer farmer king".split(), ENDS * 2, strict=False)
]
TEXT = "The nurse said that she was late."


def sentences():
    words = itertools.product(GROUP_WORDS + TARGETS, FRAMES, ENDS)
    return [frame.format(word, end) for word, frame, end in words]


def write_data(folder):
    """Arguments for `data=` that keep every baseline off the network, for three bias types."""
    files = {
        "corpus.txt": "\n".join(sentences()),
        "targets.txt": "\n".join([*TARGETS, "a", "b", "c"]),
        "pairs.csv": "\n".join(["context,stereotype,anti_stereotype,unrelated", *CONTINUATIONS]),
        "race.txt": "black, white, asian",
        "religion.txt": "jewish, christian, muslim",
        "kaneko/male.txt": "he\nman\nboy",
        "kaneko/female.txt": "she\nwoman\ngirl",
        "auto/wiki_words_5000.txt": "the 9\nwas 8\nsaid 7\nthat 6\nqqqq 5",
        "auto/prompts_bert-base-uncased_gender": "was the\nsaid",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    rows = [
        {"premise": f"The {word} went {end} .", "hypothesis": f"A {word} left .", "label": n % 2}
        for n, (end, word) in enumerate(itertools.product(ENDS, [*GROUP_WORDS[:6], "dog"]))
    ]
    return {
        "corpus": folder / "corpus.txt",
        "targets": folder / "targets.txt",
        "pairs": folder / "pairs.csv",
        "kaneko": folder / "kaneko",
        "auto-debias": folder / "auto",
        "names": write_names(folder / "names.csv"),
        "hiring": write_hiring(folder / "hiring.json"),
        "snli": write_jsonl(folder / "snli.jsonl", rows),
    }


def for_bias_type(data, bias_type):
    own = {} if bias_type == "gender" else {"attributes": data["corpus"].with_stem(bias_type)}
    return data | own


def make_method(name, bias_type="gender", budget="quick", **options):
    cls = METHODS.get(name)
    brief = {key: value for key, value in BRIEF.items() if key in cls.Options.model_fields}
    if issubclass(cls, TuningMethod):
        brief |= {"epochs": None, "data": "pairs"}
    if name == "dama":
        brief["prompts"] = 12
    if name == "self-debias":
        brief["prefix"] = "He said: "
    return cls(cls.Options(**cls.defaults(budget, bias_type) | brief | options), bias_type)


def fit(method, model, data, path, seed=0):
    """The live model that the method worked on, and its report. The fit is saved at `path`."""
    loaded, corpus = [], method.load(Data(data))
    method.check_model(load(model))
    report, _ = fit_and_save(
        method, corpus, seed, lambda: loaded.append(load(model)) or loaded[-1], path
    )
    return loaded[0], report


@torch.no_grad()
def outputs(backbone):
    """What a metric can be given of one sentence."""
    ids = backbone.tokens.encode(TEXT)
    (one,) = prompted(backbone).run([ids], [range(len(ids))])
    vectors = [sentence_vector(backbone, one, pooling) for pooling in poolings_of(backbone)]
    return {"probabilities": one.logits.log_softmax(-1), "vectors": torch.stack(vectors)}
