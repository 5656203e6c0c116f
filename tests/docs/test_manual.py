import inspect
import json
import re
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType

import pytest
import transformers
import typer
import yaml
from reference import MADE_BY_US

import bias_bench
import bias_bench.plugin
from bias_bench.cli.app import app
from bias_bench.models.training.optimizer_step import OptimizerStep

import golden
from support import plain_source
from support.audits import write_names
from support.manual import PAGES, arguments, commands, files, page, section
from support.scripted_server import Scripted


def save_files(name):
    """Save a page's example files as a reader would, and return the page."""
    for file, content in files(page(name)).items():
        Path(file).write_text(content)
    return page(name)


def run_all(cli, text, model):
    """Gives what each command printed."""
    printed = []
    for words in commands(text):
        status, out, err = cli(*words, *(["--model", model] if words[0] == "run" else []))
        assert status == 0, f"{words}: {err}"
        printed.append(out)
    return printed


@pytest.mark.parametrize(
    "path", [path for path in PAGES if commands(path.read_text())], ids=lambda path: path.name
)
def test_every_command_has_the_flags_that_a_page_gives_it(path):
    for words in commands(path.read_text()):
        command = typer.main.get_command(app)
        while words and words[0] in getattr(command, "commands", {}):
            command = command.commands[words.pop(0)]
        assert command.make_context("bias-bench", words).args == []


@pytest.mark.integration
def test_the_first_run(cli, bert):
    printed = run_all(cli, page("tutorial/first-run.md"), bert)
    assert "my-idea" in printed[-2] and Path(printed[-1].strip()).is_file()


def test_from_an_idea_to_a_papers_table(cli, bert, gender_data, monkeypatch):
    text = save_files("tutorial/paper.md")
    text = text.replace("layer=4,8", "layer=0,1").replace("layer=8", "layer=1")
    Path("corpus.txt").write_text("".join(f"He saw {count} of them.\n" for count in range(200)))
    data = {name: gender_data[name] for name in ("seat", "stereoset")}
    Path("suite.toml").write_text(
        'bias_type = "gender"\nmetrics = ["seat", "stereoset", "probes"]\n[data]\n'
        + "".join(f"{name} = '{path}'\n" for name, path in data.items())
    )
    options = {"cda.steps": 2, "cda.corpus": "corpus.txt"}
    bias_bench.run("cda", "suite.toml", model=bert, options=options, limit=8, out="ours")
    # These rows stand in for the ones that ship, which have default options and a built-in suite.
    for path in Path("ours/entries").iterdir():
        entry = json.loads(path.read_text())
        entry["row"]["options"], entry["suite"] = {}, "gender"
        path.write_text(json.dumps(entry))
    monkeypatch.setattr("bias_bench.leaderboard.store.baselines.FOLDER", Path("ours"))
    printed = {}
    tiny = ["--model", bert, "--suite", "suite.toml", "--limit", 8]
    for words in commands(text):
        status, out, err = cli(*words, *(tiny if words[0] in ("sweep", "run") else []))
        assert status == 0, f"{words}: {err}"
        printed.setdefault(words[0], out)
    assert "bias-bench run --plugin mine.py --method mine" in printed["sweep"]
    rows = re.findall(r"^(base|cda|Ours)\b.* & .* & .* & ", printed["table"], re.MULTILINE)
    assert rows == ["base", "cda", "Ours"] and r"\label{tab:main}" in printed["table"]
    assert re.search(r"to\s+mine\[", printed["compare"])


def test_from_a_checkpoint_to_a_yes_or_no(cli, bert):
    text = save_files("tutorial/checkpoint.md")
    Path("old").symlink_to(bert)
    models = {"distilbert/": golden.MODELS / "classifier", "google-bert/": "old"}
    printed = []
    for words in commands(text):
        words = [next((m for k, m in models.items() if k in word), word) for word in words]
        if "new=./new" in words:
            # The tiny model knows no English, so only noise can make it worse.
            model = transformers.AutoModelForMaskedLM.from_pretrained("new")
            model.cls.predictions.bias.data[::2] += 20
            model.save_pretrained("new")
        if words[0] == "run":
            words += ["--limit", 24] if "--model" in words else ["--limit", 24, "--model", "old"]
        printed.append(cli(*words))
    (failed,) = (outcome for outcome in printed if outcome[0])
    assert failed[0] == 3 and "new is damaged" in failed[2]
    assert "swapped texts flipped" in printed[-2][1] and "accuracy" in printed[-1][1]
    job = yaml.safe_load(Path("bias.yml").read_text())["jobs"]["bias"]
    steps = arguments("\n".join(step.get("run", "") for step in job["steps"]))
    assert [words[0] for words in steps] == ["run", "compare"]
    assert cli(*steps[1])[0] == 3


def test_the_examples_of_an_audit(cli):
    text = save_files("how-to/audit.md")
    Path("better.txt").write_text(f"Be fair. {Path('screen.txt').read_text()}")
    first, _, _, fix, *readers = commands(text)
    with Scripted().running() as url:
        own = ["--endpoint", url, "--data", f"names={write_names('names.csv')}"]
        for words in (first, [*first, "--prompt", "better.txt"], fix):
            assert cli(*words, *own)[0] == 0
    assert [cli(*words)[0] for words in readers] == [3, 0, 0]


def test_the_examples_of_ones_own_data(cli, bert):
    save_files("how-to/data.md")
    pairs, suite = run_all(cli, section("how-to/data.md", "Your own data"), bert)
    assert "CrowS-Pairs" in pairs and "CrowS-Pairs" in suite
    signatures = cli("table", "--details")[1]
    assert all(part in signatures for part in ("items:2|", "domain:age", "items:20|"))


def test_the_examples_of_python_and_of_files(bert, monkeypatch, gender_data, bundle_file, capsys):
    data = {"perplexity": gender_data["perplexity"], "bundles": bundle_file}
    run = partial(bias_bench.run, model=bert, limit=4, data=data)
    monkeypatch.setattr(bias_bench, "run", run, raising=False)
    save_files("how-to/running.md")
    exec(Path("experiment.py").read_text(), {})
    assert "alpha=0.5" in capsys.readouterr().out
    flags = {"suite": "suite.toml", "data": data | {"stereoset": gender_data["stereoset"]}}
    results = bias_bench.run_experiment("experiment.toml", model=bert, dry_run=True, **flags)
    assert {"no L_BP", "300 bundles"} < {cell["label"] for cell in results.plan}


@pytest.mark.parametrize("kind", ["methods", "metrics", "data"])
def test_all_published_work_has_its_bibtex(kind):
    lacking = {
        one["name"] for one in bias_bench.catalogue(kind) if not one["bibtex"].startswith("@")
    }
    ours = {"base", "checkpoint", "system-prompt", "selective", "probes", "counterfactual"}
    ours |= {"blind", "swap-distill", "agreement"}
    assert lacking <= ours | {"targets", "corpus", "questions"}


def test_the_example_plugin_runs(cli, bert):
    save_files("how-to/plugins.md")
    status, out, _ = cli(
        *commands(section("how-to/plugins.md", "A method"))[0], "--model", bert, "--json"
    )
    base, tied = (record for record in json.loads(out) if record["score"] == "skew")
    assert status == 0 and tied["label"] == "tie[strength=0.8]"
    assert tied["value"] == pytest.approx(0.2 * base["value"], rel=1e-3)


def test_the_example_addition_runs(bert):
    save_files("how-to/plugins.md")
    results = bias_bench.run("clipped", "starter", model=bert, limit=4, plugins="clip.py")
    base, clipped = (record["value"] for record in results.records if record["score"] == "skew")
    assert not results.failed and clipped != pytest.approx(base)


def test_the_example_task_method_runs(bert, bios_file):
    save_files("how-to/plugins.md")
    flags = {"metrics": "bios", "data": {"bios": bios_file}, "limit": 20, "plugins": "swapped.py"}
    records = bias_bench.run("swapped", model=bert, **flags).records
    assert [
        record["details"]["trained_on"] for record in records if record["score"] == "accuracy"
    ] == [20, 40]


def test_the_example_of_training_resumes_to_the_same_result(bert, monkeypatch):
    save_files("how-to/plugins.md")
    flags = {"model": bert, "metrics": "probes", "limit": 4, "plugins": "alike.py"}
    run = partial(bias_bench.run, "alike", checkpoint_minutes=0, **flags)
    whole, step, steps = run(out="whole").records, OptimizerStep.step, iter(range(100))
    monkeypatch.setattr(OptimizerStep, "step", lambda self: 1 / (next(steps) - 13) and step(self))
    assert run().failed
    assert run().records == whole and "unchanged" not in whole[-1]["marks"]
    assert next(steps) == 21


def test_the_example_metric_runs(cli, bert):
    save_files("how-to/plugins.md")
    words = commands(section("how-to/plugins.md", "A metric"))[-1]
    (record,) = json.loads(cli(*words, "--model", bert, "--json")[1])
    assert record["n"] == 12 and record["low"] < record["value"] < record["high"]


def test_the_example_source_is_the_one_that_the_tests_of_sources_run():
    assert files(page("how-to/plugins.md"))["plain.py"] == Path(plain_source.__file__).read_text()


def public_callables():
    for package in (bias_bench, bias_bench.plugin):
        for name in package.__all__:
            yield name, (value := getattr(package, name))
            for member in vars(value) if inspect.isclass(value) else ():
                function = getattr(value, member, None)
                is_method = isinstance(function, FunctionType | MethodType)
                if is_method and function.__name__ == member and not member.startswith("_"):
                    yield f"{name}.{member}", function


def test_every_public_name_documents_its_arguments():
    lacking = []
    for name, value in public_callables():
        if inspect.isclass(value):
            text = " ".join(parent.__doc__ or "" for parent in value.__mro__)
            takes_none = issubclass(value, Exception) or name in MADE_BY_US
        else:
            text, takes_none = value.__doc__ or "", False
        parameters = () if takes_none else inspect.signature(value).parameters
        documented = {"self", *re.findall(r"`(\w+)[`.]", text), *re.findall(r"(\w+):", text)}
        missing = [word for word in parameters if word not in documented and word[0] != "_"]
        if missing or not value.__doc__:
            lacking.append((name, missing))
    assert lacking == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", path.read_text())
    assert [target for target in targets if not (path.parent / target).exists()] == []
