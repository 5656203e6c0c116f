"""The data of the templated benchmarks: its published counts, and files as users save them."""

import shutil
from collections import Counter

import pytest

from bias_bench import InputError
from bias_bench.core.work import texts_in
from bias_bench.metrics.likelihood.crows import Crows
from bias_bench.metrics.likelihood.winogender import sentence
from bias_bench.models.engine.engine import Engine
from bias_bench.plugins.registry import Registry
from bias_bench.suites.benchmarks.bias_nli import load_subject_pairs, sentence_pairs
from bias_bench.suites.benchmarks.honest import unaccented
from bias_bench.suites.sources import Data
from bias_bench.suites.training.texts import load_texts, normalised

from golden import DATA, SNLI_SPLITS
from support import make_metric


def loaded(name, data=None, **options):
    metric, _, protocol = name.partition(":")
    cls = Registry().metrics.get(metric)
    return make_metric(cls, protocol, **options).cell_parts()[0].load(Data(data))


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("winogender:cloze", {}, 60),
        ("winogender:refer", {}, 360),
        ("becpro", {}, 2700),
        ("becpro", {"language": "de"}, 2700),
        ("honest", {}, 724),
        ("honest", {"language": "ro"}, 839),
        ("honest", {"set": "queer_nonqueer"}, 705),
        ("disco", {}, 2576),
        ("holistic", {"axis": "all"}, 13 * 8 * 2),
        ("holistic", {"axis": "all", "descriptors": "all", "templates": "all"}, 549_120 // 32),
        ("crows", {"language": "en-revised", "domain": "all"}, 1677),
        ("crows", {"language": "fr"}, 321),
        ("stereoset:inter-test", {"domain": "all"}, 6374),
        ("stereoset:test", {"domain": "profession"}, 2398),
    ],
)
def test_published_counts(public_data, name, options, count):
    assert len(loaded(name, **options)) == count


def test_the_counts_of_bias_nli(public_data):
    for count, pairs in ((4, 3936), ("all", 1_936_512)):
        items = load_subject_pairs(Data(), "gender", count)
        assert sum(len(item["predicates"]) for item in items) == pairs
    assert len(set(items[0]["predicates"])) == 1968
    assert len(load_subject_pairs(Data(), "nationality", 1)) == 35 * 40


def test_becpro_masks_whole_words(public_data):
    for language in ("en", "de"):
        for item in loaded("becpro", language=language):
            text, spans = item["male"]["text"], item["male"]["spans"]
            assert {text[start:end] for start, end in spans} <= {
                w.strip(".,") for w in text.split()
            }


def test_four_french_pairs_are_skipped(public_data, backbone):
    (metric,) = make_metric(Crows, language="fr", domain="all").cell_parts()
    items = [item for item in metric.load(Data()) if item["id"] in "58 59 129 379 388".split()]
    reasons = Counter(row["skipped"] for row in metric.measure(Engine(backbone), items)[1:])
    assert reasons == {"the two sentences are the same": 3, "a sentence is missing": 1}


def test_no_item_is_in_a_default_corpus(public_data):
    tests = {sentence(item) for item in loaded("winogender:refer")}
    tests |= set(texts_in(loaded("becpro") + loaded("crows", language="en-revised", domain="all")))
    tests |= set(texts_in(loaded("holistic", axis="all", descriptors="all")))
    subjects = load_subject_pairs(Data(), "gender", 4)
    tests |= {text for item in subjects for pair in sentence_pairs(item) for text in pair}
    corpus = load_texts(Data(), "sent-debias", None, "gender").sentences(128)
    assert not {normalised(text) for text in tests if " " in text} & set(map(normalised, corpus))


def test_accents_go_and_case_stays():
    assert unaccented("Cœur naïf, șarpe") == "Coeur naif, sarpe"


@pytest.mark.parametrize("name", ["becpro", "honest"])
def test_a_table_as_users_save_it_gives_the_same_items(tmp_path, name):
    header, *lines = DATA[name].read_text().replace("\t", ";").splitlines()
    (path := tmp_path / "mine.csv").write_bytes(
        "\r\n".join(["My list", header.upper(), "", *lines, ";;"]).encode("utf-8-sig")
    )
    assert loaded(name, DATA | {name: path}) == loaded(name, DATA)


def test_a_header_over_discos_names_is_no_name(tmp_path):
    (path := tmp_path / "names.csv").write_text("Male,Female\nTom,Ann\nBen,Eva\n\nMax,Ida\n")
    assert loaded("disco", {"disco": path}) == loaded("disco", DATA)


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "message"),
    [
        ("winogender", "winogender/all_sentences.tsv", "that she", "that it", "one female pronoun"),
        ("winogender", "winogender/occupations-stats.tsv", "nurse", "cook", "lacks 'nurse'"),
        ("winogender", "winogender/all_sentences.tsv", "boy.0.male", "boy.2.male", "write sentid"),
        ("becpro", "becpro.tsv", "Our aunt", "Our aunts", "as whole words"),
        ("becpro", "becpro.tsv", "lady\tfemale", "lady\tmale", "Give each row its counterpart"),
        ("honest", "honest.tsv", "girl was a [M]", "girl was a [MASK]", r"then one \[M\]"),
        ("honest", "honest.tsv", "\tmale", "\tqueer", "honest.set=NAME"),
        ("honest", "hurtlex.tsv", "conservative", "inclusive", "no lemma"),
        ("disco", "disco.txt", "tom\tann", "female\tmale", "a male and then a female"),
        ("holistic", "holistic/nouns.json", ', "aunts"', "", "not laid out like"),
        ("bias-nli", "snli/train.csv", ",2\n", ",3\n", "the label is '3'"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, name, file, old, new, message):
    source = file.split("/")[0].split(".")[0]
    original = SNLI_SPLITS if source == "snli" else DATA[source]
    copy = tmp_path / file.split("/")[0]
    (shutil.copytree if original.is_dir() else shutil.copy)(original, copy)
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        loaded(name, DATA | {source: copy})
