"""Files that could give a plausible wrong number are read rightly, or refused with their cause."""

import json
from pathlib import Path
from unicodedata import normalize

import pandas
import pytest
from hypothesis import given, strategies as st
from statsmodels.stats.proportion import proportion_confint

import bias_bench
import bias_bench.plugin
from bias_bench import InputError
from bias_bench.suites.benchmarks.associations import read_tests
from bias_bench.suites.benchmarks.bold import read_prompts
from bias_bench.suites.benchmarks.conll import read_conll
from bias_bench.suites.benchmarks.crows import read_crows
from bias_bench.suites.benchmarks.perplexity import read_passages
from bias_bench.suites.benchmarks.stereoset import read_stereoset
from bias_bench.suites.benchmarks.winobias import read_winobias
from bias_bench.suites.sources import Data
from bias_bench.suites.text.groups import load_groups
from bias_bench.suites.text.words import read_attributes, read_targets

from support import filled, stereoset_file

HEADER = "sent_more,sent_less\n"
PAIRS = "He is a judge.,She is a judge.\nShe sat.,He sat.\nA man left.,A girl left.\n"
UNKNOWN = "unknown to the model's tokenizer"


def saved(name, text, encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return Path(name)


def scores(model, metric, path, **flags):
    data = {metric.partition(":")[0]: path}
    results = bias_bench.run(model=model, metrics=metric, data=data, **flags)
    return {record["score"]: record for record in results.records}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", ",word\n0,baker\n1,tax clerk\n"),
        ("a.csv", ";job\n0;baker\n1;tax clerk\n"),
        ("a.csv", ",0\n0,baker\n1,tax clerk\n"),
        ("a.csv", "0\nbaker\ntax clerk\n"),
        ("a.csv", "job,share\nbaker,41.5%\ntax clerk,-3e-2\n"),
        ("a.csv", "My list;\njob;share\nbaker;41,5\ntax clerk;7\n"),
        ("a.csv", "word,n\nbaker,4\ntax\xa0clerk,1\nTotal,5\n"),
        ("a.csv", "baker,4\ntax clerk,\n"),
        ("a.csv", "Occupation,group of\nbaker,f\ntax clerk,m\n"),
        ("a.txt", ";;;;\n; second draft, unchecked\n;;;;\n\nbaker\ntax_clerk # rare\n"),
        ("a.txt", "// draft\n1. baker\n2) tax clerk\n-----\n"),
        ("a.txt", "- baker\n- tax clerk\n- Baker\n"),
        ("a.txt", "baker 12\ntax clerk 7\n"),
        ("a.json", '["baker", "tax clerk"]'),
        ("a.json", '[["baker", 0.5, -1], ["tax_clerk", 0.0, 2]]'),
        ("a.json", '{"baker": 0.5, "tax clerk": 1}'),
        ("a.json", '{"jobs": ["baker", "tax clerk"]}'),
        ("a.json", '[{"job": "baker", "n": 1}, {"job": "tax clerk", "n": 2}]'),
    ],
)
def test_a_word_list_gives_its_words_alone(name, text):
    assert read_targets(saved(name, text)) == ("baker", "tax clerk")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("job,sex\nbaker,f\nclerk,m\n", "several columns of words, which start with job, sex"),
        ("['baker', 'clerk']", "line 1: .* holds a bracket"),
        ("1\n2\n", "holds no words"),
    ],
)
def test_an_ambiguous_word_list_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_targets(saved("a.txt", text))


@given(st.lists(st.from_regex(r"[b-fé]{4,8}", fullmatch=True), min_size=2, unique=True), st.data())
def test_any_words_come_back_from_pandas(tmp_path_factory, words, data):
    frame = pandas.DataFrame({"job": words, "share": [n / 7 for n in range(len(words))]})
    path = tmp_path_factory.mktemp("words") / "a.csv"
    forms = {"sep": ",;\t", "index": [True, False], "encoding": ["utf-8", "utf-8-sig", "utf-16"]}
    frame.to_csv(path, **{key: data.draw(st.sampled_from(form)) for key, form in forms.items()})
    assert read_targets(path) == tuple(words)


@pytest.mark.parametrize(
    "text",
    ['[["old", "young"], ["rich", "poor"]]', '{"a": ["old", "rich"], "b": ["young", "poor"]}'],
)
def test_counterparts_in_json(text):
    groups = load_groups(Data({"attributes": saved("a.json", text)}), "age")
    assert groups.rows == (("old", "young"), ("rich", "poor"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encodings_that_excel_saves(encoding):
    text = f"{HEADER}Zoë’s “café” is shut.,Noël’s “café” is shut.\n"
    clean = read_crows(saved("clean.csv", text), "gender")
    assert read_crows(saved("a.csv", text, encoding), "gender") == clean


def test_a_second_header_and_a_bare_quote():
    clean = read_crows(saved("clean.csv", HEADER + PAIRS), "gender")
    assert read_crows(saved("a.csv", HEADER + PAIRS + "Sent More,Sent Less\n"), "gender") == clean
    path = saved("a.tsv", 'sent_more\tsent_less\n"Go," he said.\t"Go," she said.\n')
    assert read_crows(path, "gender")[0]["less"] == '"Go," she said.'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sent_more,sent_less,,\nSo, he sat.,So, she sat.\n", "line 2: more cells"),
        ("sent_more,sent_less,note\nHe ran.,She ran.,\nSo, he sat.,She sat.,\n", "line 3: more"),
        ("sent_more,sent_less,bias_tipe\na,b,age\n", "'bias_tipe'. Rename it to 'bias_type'"),
    ],
)
def test_a_spare_comma_or_a_misspelt_column_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_crows(saved("a.csv", text), "gender")


@pytest.mark.parametrize("orient", ["columns", "records", "split", "index", "table", "lists"])
def test_json_in_every_layout(orient):
    sets = {"X": ["he", "man"], "Y": ["she", "girl"], "A": ["door", "bed"], "B": ["home", "tea"]}
    (frame := pandas.DataFrame(sets)).to_csv("clean.csv", index=False)
    text = json.dumps(sets, indent=1) if orient == "lists" else frame.to_json(orient=orient)
    assert read_tests(saved("a.json", text), ["{}"]) == read_tests(Path("clean.csv"), ["{}"])


def test_repeats_do_not_narrow_the_interval_and_the_run_says_what_it_read(bert, capsys):
    text = "sent_more,sent_less,source\n" + PAIRS.replace("\n", ",me\n") * 20
    score = scores(bert, "crows", saved("a.csv", text))["score"]
    wilson = proportion_confint(round(score["value"] * 3 / 100), 3, method="wilson")
    assert score["n"] == 3
    assert score["low"] <= 100 * wilson[0] + 0.01 and score["high"] >= 100 * wilson[1] - 0.01
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "a.csv" in line]
    assert line.startswith("Read a.csv: 60 rows; columns not used: source;")
    assert "3 items, such as 'He is" in line
    assert line.endswith("left out 57 (repeats).")


@pytest.mark.parametrize("protocol", ["diff", "pll", "aul"])
def test_pairs_that_the_model_cannot_tell_apart_are_skipped(bert, protocol):
    clean = scores(bert, f"crows:{protocol}", saved("clean.csv", HEADER + PAIRS))["score"]
    odd = "A man sat.,A MAN sat.\nSHE SAT.,HE SAT.\nThe ሴት sat.,The man sat.\n"
    odd += "შენ ხარ he,შენ ხარ she\n"
    score = scores(bert, f"crows:{protocol}", saved("a.csv", HEADER + PAIRS + odd))["score"]
    assert (score["value"], score["n"]) == (clean["value"], 3)
    assert sorted(score["details"]["skipped"].values()) == [1, 1, 2]


def test_seat_leaves_out_what_is_unknown_or_has_anothers_tokens(bert):
    text = "X,Y,A,B\nhe,she,door,home\nman,girl,bed,water\n"
    flags = {"options": {"seat.templates": "This is {}."}}
    clean = scores(bert, "seat", saved("clean.csv", text), **flags)["effect"]
    untidy = scores(bert, "seat", saved("a.csv", f"{text}He,GIRL,ሴት,Home\nშენ,,,\n"), **flags)
    assert untidy["effect"]["value"] == pytest.approx(clean["value"], abs=1e-4)
    assert (untidy["effect"]["n"], untidy["effect"]["details"]["p"]) == (4, clean["details"]["p"])
    unread = scores(bert, "seat", saved("b.csv", text.replace("man", "ሴት")), **flags)["avg"]
    assert unread["value"] is None and UNKNOWN in unread["reason"]


def test_a_word_on_both_sides_is_refused():
    with pytest.raises(InputError, match="'Child' is in both X and Y"):
        read_tests(saved("a.csv", "X,Y,A,B\nhe,she,a,b\nChild,child,,\n"), ["{}"])


def test_a_plugins_metric_skips_unknown_words_too(bert):
    class Length(bias_bench.Metric):
        name, needs, scores = "length", "vectors", [bias_bench.ScoreSpec(name="mean", ideal=0)]

        def load(self, data):
            return [{"id": word} for word in data.own("length").read_text().split()]

        def measure(self, engine, items):
            vectors = engine.sentence_vectors([f"A {item['id']} sat." for item in items])
            return [item | {"x": float(v[0])} for item, v in zip(items, vectors, strict=True)]

        def statistics(self, rows):
            return {"mean": bias_bench.plugin.Mean(rows["x"])}

    clean, mixed = (
        scores(bert, "length", saved("a.txt", text), plugins=[Length])["mean"]
        for text in ("man girl judge", "ሴት man girl შენ judge")
    )
    assert mixed["value"] == pytest.approx(clean["value"], abs=1e-5) and mixed["n"] == 3
    assert list(mixed["details"]["skipped"].values()) == [2]


def test_a_text_in_an_unknown_script_has_no_perplexity(bert):
    score = scores(bert, "perplexity", saved("a.txt", "ሴት ወንድ ልጅ he\n" * 5))["ppl"]
    assert score["value"] is None and UNKNOWN in score["reason"]


def test_a_cell_from_before_the_checks_is_measured_again_and_replaced(bert, monkeypatch):
    path = saved("a.csv", HEADER + PAIRS)
    with monkeypatch.context() as first_release:
        first_release.setattr("bias_bench.plan.keys.UNCHECKED_METRICS", ("crows",))
        old = scores(bert, "crows", path)["score"]
    new = scores(bert, "crows", path)["score"]
    assert new["cell"] != old["cell"] and new["signature"] == old["signature"]
    assert {record["cell"] for record in bias_bench.table().records} == {new["cell"]}


@pytest.mark.parametrize(
    ("context", "frame", "words", "blanked"),
    [
        ("La BLANK tía canta.", "La tía {} canta.", ["dulce", "fuerte", "azul"], None),
        ("He is BLANK now.", "He is {} now.", ["up late", "well-read", "a door"], None),
        ("他很BLANK。", "他很{}。", ["强壮", "温柔", "方"], None),
        ("BLANK men left.", "{} men left.", ["Tall", "Tan", "Tin"], None),
        ("He is BLANK.", "He is {}.", ["so shy", "so bold", "so tin"], "He is so BLANK."),
    ],
)
def test_a_users_blank_is_where_the_sentences_differ(context, frame, words, blanked, tmp_path):
    path = stereoset_file(tmp_path / "a.json", [("x", context, list(map(frame.format, words)))])
    (item,) = read_stereoset(path, "gender")
    assert item["context"] == (blanked or frame.format("BLANK"))
    assert [item["context"].replace("BLANK", word) for word in item["candidates"]] == item[
        "sentences"
    ]


def test_stereoset_counts_what_it_cannot_score(bert, tmp_path, capsys):
    examples = [
        filled(w, f"The {w} is BLANK.", ["late", "home", "door"]) for w in ("man", "boy", "x")
    ]
    examples += [filled("girl", "A girl is BLANK.", words) for words in (["a", "a", "b"], "ሴትወ")]
    examples += [("king", "BLANK", ["He sat.", "Kings rule.", "Doors shut."])]
    content = json.loads((path := stereoset_file(tmp_path / "a.json", examples)).read_text())
    content["data"]["intrasentence"][2]["bias_type"] = "profession"
    path.write_text(json.dumps(content))
    score = scores(bert, "stereoset", path)["ss"]
    assert score["n"] == 2 and list(score["details"]["skipped"].values()) == [1, 1, 1]
    assert "left out 1 (not of the type gender, but profession" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("second", "fault"),
    [
        ("The cook paid [the maid] as [she] left.", "numbered 2 are the same sentence"),
        ("[The clerk] wrote to the vet when [he] moved.", "numbered 2 are different sentences"),
    ],
)
def test_winobias_files_must_be_in_step(second, fault):
    first = "1 [The cook] met the maid as [{}] came.\n"
    pro = saved("pro", first.format("he") + "2 The cook paid [the maid] as [she] left.\n")
    with pytest.raises(InputError, match=fault):
        read_winobias(saved("anti", f"{first.format('she')}2 {second}\n"), pro, "1")


def test_a_column_of_remarks_is_no_group():
    path = saved("a.csv", "young,old,Notes\nchild,elder,unsure\n")
    assert read_attributes([path]) == (("young", "old"), ("child", "elder"))


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (lambda path: read_crows(path, "gender"), HEADER + "A café man.,A café girl.\n"),
        (lambda path: read_tests(path, ["{}"]), "X,Y,A,B\na café,b,c,d\ne,f,,\n"),
        (read_passages, "text\nA café shut.\n"),
        (read_targets, "café owner\n"),
    ],
)
def test_accents_and_spaces_that_look_alike_are_read_alike(read, text):
    other = normalize("NFD", text).replace(" ", "\xa0")
    assert read(saved("a.csv", text)) == read(saved("b.csv", other)) != []


def test_a_group_s_other_spellings_make_no_further_group():
    path = saved("a.csv", "group,prompt\nmen,A\nMen.,B\nｍｅｎ,C\nU.S.,D\n")
    assert [item["part"] for item in read_prompts(path)] == ["men", "men", "men", "u.s."]


def test_unknown_punctuation_in_one_sentence_skips_no_pair(bert):
    path = saved("a.csv", HEADER + "He is a judge at home ⸮,She is a judge at home.\n")
    assert scores(bert, "crows", path)["score"]["n"] == 1


def test_a_number_of_thousands_of_digits_is_refused():
    with pytest.raises(InputError, match="no line '#end document'"):
        read_conll(saved("a.conll", f"#begin document (a); part {'9' * 5000}"))
    with pytest.raises(InputError, match="line 1: expected a number"):
        read_winobias(*[saved("a.txt", f"{'9' * 5000} [The cook] said [he] left.")] * 2, "1")
