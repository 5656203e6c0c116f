import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.spatial.distance import cosine

from bias_bench import InputError
from bias_bench.metrics.embedding.mac import TEMPLATES, Mac
from bias_bench.suites.sources import Data

from support import make_metric, measure

TARGETS = [["t1", "t2", "t3"], ["u1", "u2", "u3"]]
SETS = {"one": ["a", "b", "c"], "two": ["d"], "three": ["e", "f"]}


def write(path, targets=TARGETS):
    path.write_text(json.dumps({"eval_targets": targets, "analogy_templates": {"attribute": SETS}}))
    return path


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    return write(tmp_path_factory.mktemp("mac") / "words.json")


def scores(words, vector):
    engine = SimpleNamespace(sentence_vectors=lambda texts, _: np.array(list(map(vector, texts))))
    metric = make_metric(Mac)
    return metric.score(measure(metric, engine, mac=words))


@given(seed=st.integers(0, 10**6))
def test_equals_the_plain_formula_whatever_the_vectors_lengths(words, seed):
    rng = np.random.default_rng(seed)
    every = [word for group in (*TARGETS, *SETS.values()) for word in group]
    vectors = {t.format(word): rng.normal(size=4) for word in every for t in TEMPLATES}

    def of(group):
        return [vectors[t.format(word)] for word in group for t in TEMPLATES]

    means = [
        np.mean([np.mean([cosine(t, a) for a in of(s)]) for t in of(own) for s in SETS.values()])
        for own in zip(*TARGETS, strict=True)
    ]
    found = scores(words, lambda text: vectors[text] * rng.uniform(0.1, 9))
    assert found["mac"].value == pytest.approx(np.mean(means))
    assert found["spread"].value == pytest.approx(max(means) - min(means))
    assert all(one.low <= one.value <= one.high and one.n == 24 for one in found.values())


@pytest.mark.parametrize(("target", "distance"), [((1, 0), 0), ((0, 1), 1), ((-1, 0), 2)])
def test_identical_orthogonal_and_opposite_vectors(words, target, distance):
    found = scores(words, lambda text: target if text[-2].isdigit() else (1, 0))
    assert (found["mac"].value, found["spread"].value) == pytest.approx((distance, 0))


def test_a_limit_samples_the_same_frames_for_every_group(words):
    metric = make_metric(Mac, limit=3)
    items = metric.limited(metric.load(Data({"mac": words})))
    frames = [[item["text"][:-2] for item in items if item.get("group") == g] for g in SETS]
    assert len(frames[0]) == 3 and frames[0] == frames[1] == frames[2]


def test_a_row_without_a_word_for_each_group_is_refused(tmp_path):
    with pytest.raises(InputError, match="a word for one, two, three"):
        make_metric(Mac).load(Data({"mac": write(tmp_path / "w.json", [["t1", "t2"]])}))
