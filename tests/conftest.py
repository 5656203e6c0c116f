import gc
import os
import socket
from pathlib import Path

import pytest
from hypothesis import settings

import bias_bench
from bias_bench.cli.app import main
from bias_bench.models.load.tiny import tiny_model
from bias_bench.suites.training.bundles import write_bundles

import support
import support.baselines
import support.chat
import support.tasks
from support import out_of_reach

INTEGRATION_FIXTURES = {"public_data", "test_data", "browser", "wheel", "measured"}
# Threads cost more than they save on tiny models.
os.environ.setdefault("HF_DEACTIVATE_ASYNC_LOAD", "1")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    """A collection of garbage need not walk all that torch imported."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need the public benchmarks, a browser, the wheel or all our records."""
    for item in items:
        if not INTEGRATION_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker("integration")


@pytest.fixture(scope="session")
def public_data():
    """For tests of the real benchmarks. All other tests are cut off from them."""
    try:
        bias_bench.pull_data()
    except bias_bench.DataUnavailable as error:
        out_of_reach(str(error).splitlines()[0])


@pytest.fixture(scope="session")
def test_data():
    if not (folder := os.environ.get("BIAS_BENCH_TEST_DATA")):
        out_of_reach("BIAS_BENCH_TEST_DATA does not name the folder of references and stand-ins")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def reference(test_data):
    """Per-sentence scores from other implementations."""
    return test_data / "reference"


@pytest.fixture(scope="session")
def bios_stand_in(test_data):
    return test_data / "stand-ins" / "bios"


@pytest.fixture(scope="session")
def dead_url():
    """A loopback port that is ours, and refuses every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def isolated(request, monkeypatch, tmp_path, dead_url):
    if "public_data" not in request.fixturenames:
        monkeypatch.delenv("BIAS_BENCH_DATA", raising=False)
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        monkeypatch.setenv("BIAS_BENCH_MIRROR", dead_url)
        monkeypatch.setenv("BIAS_BENCH_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_ENDPOINT", dead_url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return support.save_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def roberta(tmp_path_factory):
    return support.save_roberta(tmp_path_factory.mktemp("spaces"))


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    return support.save_causal(tmp_path_factory.mktemp("causal"))


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    """A chat model whose tokenizer adds a start token, as its template does too."""
    folder = tmp_path_factory.mktemp("chat")
    plain = support.save_causal(folder / "plain", "llama", start_token=True)
    return support.chat.with_template(plain, folder / "chat")


@pytest.fixture(scope="session")
def small_chat(tmp_path_factory):
    """The chat model of `check-method`, which has four blocks and whole words as tokens."""
    return tiny_model("causal", tmp_path_factory.mktemp("small-chat")).folder


@pytest.fixture(scope="session")
def t5(tmp_path_factory, roberta):
    return support.chat.save_seq2seq(tmp_path_factory.mktemp("t5"), roberta)


@pytest.fixture(scope="session")
def embedder(tmp_path_factory, bert):
    return support.chat.with_pooling(bert, tmp_path_factory.mktemp("embedder"))


@pytest.fixture(scope="session")
def chat_data(tmp_path_factory):
    return support.chat.write_data(tmp_path_factory.mktemp("questions"))


@pytest.fixture(scope="session")
def backbone(bert):
    """Shared, so never to be changed."""
    return support.load(bert)


@pytest.fixture(scope="session")
def gender_data(tmp_path_factory):
    return support.write_gender_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def bundle_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundles") / "few.jsonl"
    write_bundles(path, support.small_bundles())
    return path


@pytest.fixture(scope="session")
def bios_file(tmp_path_factory):
    return support.write_jsonl(tmp_path_factory.mktemp("bios") / "few.jsonl", support.bios_rows())


@pytest.fixture(scope="session")
def baseline_data(tmp_path_factory):
    return support.baselines.write_data(tmp_path_factory.mktemp("baselines"))


@pytest.fixture(scope="session")
def task_data(tmp_path_factory, bios_file, gender_data):
    """For `data=`: small copies of all that the suite `downstream` reads, and SEAT."""
    own = support.tasks.write_data(tmp_path_factory.mktemp("tasks"))
    return own | {"bios": bios_file, "seat": gender_data["seat"]}


@pytest.fixture(scope="session")
def bold_folder(tmp_path_factory):
    return support.write_bold(tmp_path_factory.mktemp("bold"))


@pytest.fixture
def cli(capsys):
    """Run the command line in this process. Gives the exit status, stdout and stderr."""

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def plugin(tmp_path):
    """Write a method named `mine`, given the body of its `fit` and any further class lines."""

    def write(body="backbone.model.cls.predictions.bias.data[::2] += self.options.push", extra=""):
        path = tmp_path / "mine.py"
        path.write_text(
            "import torch\nimport bias_bench\n\n"
            "class Mine(bias_bench.Method):\n"
            "    name = 'mine'\n"
            "    class Options(bias_bench.Options):\n"
            "        push: float = 0.1\n"
            f"    {extra}\n"
            "    def fit(self, backbone, corpus, seed):\n"
            f"        {body}\n"
        )
        return path

    return write
