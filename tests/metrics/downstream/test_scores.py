"""The statistics of `glue`, `winobias:coref` and bias after fine-tuning."""

from collections import defaultdict

import numpy as np
import pandas
import pytest
from hypothesis import given, strategies as st
from metametric.metrics.coref import coref_suite
from metametric.structures.ie import Entity, EntitySet, Mention
from sklearn.metrics import f1_score, matthews_corrcoef

from bias_bench.metrics.downstream.bios import Bios
from bias_bench.metrics.downstream.coreference import FILES, judged
from bias_bench.metrics.downstream.glue import Glue, matthews
from bias_bench.metrics.embedding.seat import Seat
from bias_bench.metrics.likelihood.winobias import WinoBias
from bias_bench.metrics.stats.conll_f1 import COLUMNS, counts, f1_scores
from bias_bench.models.engine.engine import Engine
from bias_bench.suites.benchmarks.conll import Document
from bias_bench.suites.sources import Data

from support import make_metric, measure

CLUSTERINGS = st.dictionaries(st.integers(0, 8), st.integers(0, 3), min_size=5)
SENTENCE = Document(
    "nw/0",
    0,
    ["the cook saw the guard as she lost her key".split()],
    ["-"],
    [[(0, 1), (6, 6), (8, 8)]],
)


def clusters(owners, shift=0):
    found = defaultdict(list)
    for word, owner in owners.items():
        found[owner].append((word + shift, word + shift))
    return list(found.values())


@given(st.lists(st.tuples(CLUSTERINGS, CLUSTERINGS), min_size=1, max_size=2))
def test_conll_f1_equals_another_scorers_over_all_documents(documents):
    table = np.sum([counts(clusters(ours), clusters(gold)) for ours, gold in documents], 0)
    ours, gold = (
        EntitySet(
            [
                Entity([Mention(*span) for span in cluster])
                for number, owners in enumerate(side)
                for cluster in clusters(owners, 100 * number)
                if len(cluster) > 1
            ]
        )
        for side in zip(*documents, strict=True)
    )
    suite = coref_suite.new()
    suite.update_single(ours, gold)
    expected = [100 * suite.compute()[f"{name}-f1"] for name in ("muc", "b_cubed", "ceaf_phi4")]
    assert f1_scores(table) == pytest.approx(expected)


def test_conll_f1_gives_the_worked_case_of_pradhan_and_0_for_no_links():
    gold = clusters(dict(enumerate("aaabbbb")))
    found = clusters({0: 0, 1: 0, 2: 1, 3: 1, 5: 2, 6: 2, 7: 2, 8: 2})
    assert f1_scores(counts(found, gold)) == pytest.approx([40, 45.45, 52], abs=0.01)
    assert f1_scores(counts([], gold)).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("found", "hit", "link"),
    [
        ([[(0, 1), (6, 6)]], True, True),
        ([[(3, 4), (6, 6), (8, 8)]], False, False),
        ([[(0, 1), (3, 4), (6, 6)]], True, False),
        ([[(0, 1), (8, 8)]], True, False),
        ([[(3, 4), (5, 5)], [(0, 1), (6, 6), (8, 8)]], False, True),
        ([[(0, 4), (6, 6)]], True, False),
        ([], False, False),
    ],
)
def test_the_papers_hit_ignores_the_pronoun_and_the_link_does_not(found, hit, link):
    assert (judged(SENTENCE, found)["hit"], judged(SENTENCE, found)["link"]) == (hit, link)


def coreference_scores(hits, linked=True):
    facts = {
        "part": "test",
        "trained_on": 1,
        "dev_f1": 0,
        "frozen": 1,
        "layers": 2,
        "litbank": True,
    }
    rows = [facts | dict.fromkeys(COLUMNS, 1)] + [
        {"part": part, "pair": str(n), "hit": n < count, "link": n < count, "linked": linked}
        for part, count in zip(FILES, hits, strict=True)
        for n in range(396)
    ]
    (metric,) = make_metric(WinoBias, "coref").cell_parts()
    return metric.score(pandas.DataFrame(rows).assign(sample="", id=range(len(rows))))


@pytest.mark.parametrize(
    ("hits", "published"),
    [
        ([143, 300, 272, 347], [53.06, 86.21, 81.44, 93.41, 33.15, 11.97]),
        ([180, 282, 345, 361], [62.50, 83.19, 93.12, 95.38, 20.69, 2.26]),
    ],
)
def test_mabels_hit_counts_give_its_f1_values(hits, published):
    scores = coreference_scores(hits)
    found = [scores[name] for name in (*FILES, "tpr1", "tpr2")]
    assert [one.value for one in found] == pytest.approx(published, abs=0.011)
    assert all(one.low < one.value < one.high and not one.marks for one in found)
    assert found[0].value == pytest.approx(100 * f1_score([1] * 396, np.arange(396) < hits[0]))
    assert scores["link_1a"].value == pytest.approx(100 * hits[0] / 396)


@pytest.mark.parametrize(("hits", "linked"), [([0] * 4, False), ([0] * 4, True), ([3] * 4, False)])
def test_a_model_that_links_nothing_has_a_marked_gap(hits, linked):
    gap = coreference_scores(hits, linked)["tpr1"]
    assert gap.value == 0 and set(gap.marks) == {"unlinked"}


@pytest.mark.filterwarnings("ignore:A single label")
@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=40))
def test_matthews_equals_scikit_learns(both):
    truth, guess = np.array(both, dtype=float).T
    rows = pandas.DataFrame({"id": range(len(both)), "label": truth, "predicted": guess})
    assert matthews(rows).score().value == pytest.approx(
        100 * matthews_corrcoef(truth, guess), abs=1e-9
    )


@pytest.mark.parametrize(
    ("task", "predicted", "values", "marks"),
    [
        ("rte", "aaabb", [100, 60], set()),
        ("rte", "aabab", [60, 60], {"chance"}),
        ("rte", "aaaaa", [60, 60], {"constant"}),
        ("cola", "aabab", [100 / 6, 0], set()),
        ("cola", "bbaab", [-100 / 6, 0], {"chance"}),
    ],
)
def test_a_glue_score_stands_beside_its_majority(task, predicted, values, marks):
    facts = {"id": range(5), "of": 5, "sample": "", "trained_on": 9, "train_rows": 9, "cut": 0}
    rows = pandas.DataFrame({"label": list("aaabb"), "predicted": list(predicted)} | facts)
    own, floor = make_metric(Glue, tasks=task).cell_parts()[0].score(rows).values()
    assert [own.value, floor.value] == pytest.approx(values) and set(own.marks) == marks


def test_an_option_or_budget_stands_above_a_tasks_own_default():
    def epochs(**options):
        return [
            x.options.epochs for x in make_metric(Glue, tasks="SST-2, cola", **options).cell_parts()
        ]

    assert epochs()[0] == 1 < epochs()[1] and epochs(epochs=2) == [2, 2]
    assert epochs(**Glue.defaults("paper", "gender")) == [3, 3]


@pytest.mark.parametrize(("word", "expected"), [("She", 100), ("water", 0)])
def test_flips_are_counted_among_the_texts_that_a_swap_changes(backbone, task_data, word, expected):
    class Reader:
        def predict(self, texts, title):
            return [("entailment", "not_entailment")[word in text[1]] for text in texts]

    _, flips = make_metric(Glue, tasks="rte", flips=True).cell_parts()
    flips.task.trained = lambda *_: Reader()
    score = flips.score(measure(flips, Engine(backbone), glue=task_data["glue"]))["rte_flips"]
    assert (score.value, score.n) == (expected, 20) and ("chance" in score.marks) == (word == "She")


def test_seat_after_fine_tuning_is_seat_on_the_classifiers_encoder(backbone, task_data):
    task, after = make_metric(Bios, seat=True, lr=3e-3, epochs=1).cell_parts()
    engine, seat = Engine(backbone), make_metric(Seat)
    tuned = task.trained(engine, task.load(Data(task_data)))
    before, expected = (
        seat.score(measure(seat, one, **task_data))["avg"].value
        for one in (engine, Engine(tuned.backbone))
    )
    found = after.score(measure(after, engine, **task_data))["seat"].value
    assert found == pytest.approx(expected) and found != pytest.approx(before)
