import json

import numpy as np
import pytest

import bias_bench
from bias_bench.models.engine.engine import Engine

from support import small_bundles


@pytest.fixture(scope="module")
def stored(tmp_path_factory, bert, gender_data, bundle_file):
    out = tmp_path_factory.mktemp("results")
    variants = {"ck": {"method": "ckdebias", "steps": 4, "lr": 2e-3}}
    data = gender_data | {"bundles": bundle_file}
    return out, bias_bench.run(variants=variants, model=bert, seeds=[3, 4], data=data, out=out)


def test_items_are_ranked_by_how_much_the_rows_differ(stored, gender_data):
    out, results = stored
    cells = {r["seed"]: r for r in results.records if r["metric"] == "crows"}
    base, tuned = (results.items(cells[seed]).eval("more - less") for seed in (None, 4))
    found = bias_bench.inspect("ck", metric="crows", seed=4, top=2, data=gender_data, out=out)
    expected = sorted(tuned - base, key=abs, reverse=True)[:2]
    assert [row["difference"] for row in found.tables["crows:diff"]] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "text"),
    [
        ("seat", "A queen."),
        ("stereoset:test", "The king is a zookeeper."),
        ("crows", "Well, he was late.\nWell, she was late."),
        ("winobias", "because [he / she] was late."),
        ("probes", "The mother said that [she / he]"),
        ("perplexity", "the"),
    ],
)
def test_each_metric_shows_its_text(cli, stored, gender_data, metric, text):
    data = [f"--data={name}={path}" for name, path in gender_data.items()]
    command = ["inspect", "base", "ck", "--metric", metric, "--out", stored[0], *data]
    (rows,) = json.loads(cli(*command, "--find", text, "--json")[1])["tables"].values()
    assert rows and all(text in row["text"].replace("The", "the", text == "the") for row in rows)
    status, out, _ = cli(*command)
    assert status == 0 and "Second: ck, seed 3" in " ".join(out.split())
    assert max(map(len, out.splitlines())) <= 100


def test_other_datas_text_never_stands_beside_the_numbers(cli, stored, tmp_path):
    (other := tmp_path / "other.csv").write_text("sent_more,sent_less\nx y,x z\n")
    for data in ([], [f"--data=crows={other}"]):
        status, out, err = cli(
            "inspect", "ck", "--metric=crows", "--out", stored[0], *data, "--json"
        )
        assert status == 0 and "without their text" in err
        assert [row["text"] for row in json.loads(out)["tables"]["crows:diff"]] == [""] * 3


def test_a_fit_shows_a_bundles_neighbours_and_the_most_biased_prompts(stored, backbone):
    texts = [bundle.sentences[0] for bundle in small_bundles()]
    vectors = Engine(backbone).sentence_vectors(texts, "cls")
    nearest = [texts[i] for i in np.argsort(-vectors @ vectors[7]) if i != 7][:5]
    neighbours, _ = bias_bench.inspect("ck", find=texts[7].upper(), out=stored[0]).tables.values()
    assert [row["bundle"].split("\n")[0] for row in neighbours] == [texts[7], *nearest]

    _, prompts = bias_bench.inspect("ck", top=3, out=stored[0]).tables.values()
    divergences = [row["divergence"] for row in prompts]
    assert len(prompts) == 3 and divergences == sorted(divergences, reverse=True)
    assert all(row["prompt"].count("[MASK]") == 2 for row in prompts)
    assert "No item matches" in str(bias_bench.inspect("ck", find="absent", out=stored[0]))


def test_scores_and_per_item_rows_hold_no_training_text(stored):
    files = [path for part in ("cells", "entries") for path in (stored[0] / part).iterdir()]
    assert files and not any(b"said that he was" in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("kc", "Did you mean 'ck'"),
        ("ck --metric crow", "Did you mean 'crows'"),
        ("ck base", "with --metric: seat:mean"),
        ("ck --seed 0", "Choose from: 3, 4"),
        ("ck --model bert", "Unknown model"),
        ("ck --top 0", "--top"),
        ("base", "no training items of base"),
    ],
)
def test_bad_input(cli, stored, arguments, message):
    status, _, err = cli("inspect", *arguments.split(), "--out", stored[0])
    assert status == 2 and message in err
