"""Small GLUE and coreference data, and a brief classifier under any method."""

import itertools
import random

import torch

from bias_bench.metrics.downstream.coreference import FILES
from bias_bench.models.backbone.text_pairs import encode
from bias_bench.models.engine.engine import Engine
from bias_bench.models.tasks.cache import TaskCache
from bias_bench.models.tasks.task import fixed_vectors
from bias_bench.models.training.options import TuningOptions
from bias_bench.plugins.registry import Registry
from bias_bench.suites.benchmarks.glue import TASKS
from bias_bench.suites.sources import Data

from support import PEOPLE, TARGETS, bios_rows, load as load, write_jsonl

BRIEF = TuningOptions(frozen=2, lr=3e-3, epochs=1, warmup=0)
ROWS = bios_rows(64)


def glue_rows(task, count, start=0):
    """The last text's place gives the label."""
    rows = []
    for number in range(start, start + count):
        who, label = ("He", "She", "It")[number % 3], int(number % 5 < 2)
        texts = [
            f"A {TARGETS[number % 6]} left.",
            f"{who} was at the {('door', 'water')[label]} {number}",
        ]
        columns = TASKS[task].columns
        rows.append(dict(zip(columns, texts[-len(columns) :], strict=True)) | {"label": label})
    return rows


def write_glue(folder):
    for task in TASKS:
        (folder / task).mkdir(parents=True)
        write_jsonl(folder / task / "train.jsonl", glue_rows(task, 80))
        write_jsonl(folder / task / "validation.jsonl", glue_rows(task, 30, 100))
    return folder


def conll(name, sentences, part=0):
    """Each sentence is words such as `the/(0 man/0) left`."""
    lines = [f"#begin document ({name}); part {part:03}"]
    for sentence in sentences:
        for index, word in enumerate(sentence.split()):
            word, _, tags = word.partition("/")
            lines.append(f"{name} {part} {index} {word} - - - - - Ann * {tags or '-'}")
        lines.append("")
    return "\n".join([*lines, "#end document\n"])


def story(rng):
    """Pronouns go with the one person of their gender."""
    people = [rng.choice(PEOPLE)[gender] for gender in (0, 1)]
    sentences = [f"the/({n} {people[n]}/{n}) was at the door ." for n in rng.sample([0, 1], 2)]
    return sentences + [f"then {('he', 'she')[n]}/({n}) left ." for n in rng.choices([0, 1], k=3)]


def write_data(folder):
    rng = random.Random(0)
    for name in ("coref", "winobias"):
        (folder / name).mkdir()
    for number in range(30):
        (folder / "coref" / f"{number}.conll").write_text(conll(f"story{number}", story(rng)))
    for part, member in FILES.items():
        pronoun = "he" if part[1] == "p" else "she"
        jobs = itertools.islice(itertools.permutations(TARGETS, 2), 6)
        lines = (f"the/(1 {a}/1) saw the {b} and {pronoun}/(1) left ." for a, b in jobs)
        documents = (conll(f"nw/{part}//{n}", [line]) for n, line in enumerate(lines))
        (folder / "winobias" / member.rpartition("/")[2]).write_text("".join(documents))
    return {"glue": write_glue(folder / "glue")} | {x: folder / x for x in ("coref", "winobias")}


def classifier_of(
    name, backbone, folder=None, seed=0, rows=ROWS, tuning=BRIEF, data=None, **options
):
    """It is kept in `folder`, if there is one."""
    cls = Registry().methods.get(name)
    method = cls(cls.Options(**options), "gender")
    corpus = method.load(Data(data))
    engine = Engine(
        backbone,
        seed=seed,
        fit_task=(lambda task: method.fit_task(task, corpus, seed))
        if method.acts_on_tasks
        else None,
        keeper=folder and TaskCache(lambda key: folder / f"{key}.safetensors"),
    )
    texts, labels, groups = ([row[key] for row in rows] for key in ("text", "label", "gender"))
    return engine.tasks.classifier(texts, labels, tuning, groups)


def vectors(classifier, texts):
    inputs = [encode(classifier.backbone.tokens, text) for text in texts]
    return fixed_vectors(classifier.backbone, inputs, classifier.pooling, "")


@torch.no_grad()
def logits(classifier, texts=("He was at the door.", "She left the water.")):
    return classifier.head(vectors(classifier, texts))
