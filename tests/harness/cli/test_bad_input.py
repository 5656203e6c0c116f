"""Bad input exits 2 with one clear message, before any work."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

from bias_bench.core.errors import unknown

from support import save_bert

OWN_TEXT = "--metrics perplexity --set perplexity.text=starter"


@pytest.fixture
def refused(cli, bert, tmp_path):
    def call(*flags):
        defaults = {"--model": bert, "--suite": "starter"}
        rest = [part for pair in defaults.items() if pair[0] not in flags for part in pair]
        status, out, err = cli("run", *flags, *rest)
        stored = {path.parent.name for path in tmp_path.glob("results/*/*.json")}
        assert (status, out) == (2, "") and stored <= {"models"}
        assert err.startswith("Error: ") and err.count("\n") == 1
        return err

    return call


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method ck-debias", "Did you mean 'ckdebias'?"),
        ("--method CKDEBIAS", "Did you mean 'ckdebias'?"),
        ("--suite gendre", "Did you mean 'gender'?"),
        ("--suite absent.toml", "Cannot read absent.toml"),
        ("--suite ,", "--suite is empty"),
        ("--metrics stereo", "Did you mean 'stereoset'?"),
        ("--metrics seat:pool", "Did you mean 'seat:pooler'?"),
        ("--jobs 0", "for --jobs"),
        ("--processes 0", "for --processes"),
        ("--checkpoint-minutes -1", "for --checkpoint-minutes"),
        ("--executor slrum", "Did you mean 'slurm'?"),
        ("--set slurm.time=60", "needs --executor slurm"),
        ("--executor slurm --set slurm.time=10:30", "HOURS:MINUTES:SECONDS"),
        ("--executor slurm --set slurm.partition=a;b", "for slurm.partition"),
        ("--executor slurm --set slurm.memory=16", "such as 16G"),
        ("--executor slurm --set slurm.partiton=a", "Did you mean 'slurm.partition'?"),
        ("--mixed-precision bf16", "Nothing in this run trains"),
        ("--method ckdebias --mixed-precision bf32", "Did you mean 'bf16'?"),
        ("--method ckdebias --mixed-precision fp16 --device cpu", "fp16 needs a GPU"),
        ("--budget fast", "Choose from: paper, quick"),
        ("--format markdown", "Did you mean 'md'?"),
        ("--method ckdebias --set ckdebias.alfa=1", "Did you mean 'ckdebias.alpha'?"),
        ("--method ckdebias --set ckdebais.alpha=1", "Did you mean 'ckdebias'?"),
        ("--method ckdebias --set ckdebias.alpha=high", "'high' for ckdebias.alpha"),
        ("--method ckdebias --set ckdebias.alpha=2", "less than or equal to 1"),
        ("--method ckdebias --set ckdebias.lambda=nan", "for ckdebias.lambda"),
        ("--method ckdebias --set ckdebias.steps=1.5", "give a whole number"),
        ("--method ckdebias --set ckdebias.k=1100", "is too small"),
        ("--method ckdebias --set ckdebias.bundles=5", "must be more than k = 5"),
        ("--method wikipedia", "or use --suite generation"),
        ("--method adversarial --set adversarial.preset=adv", "Did you mean 'adv"),
        ("--method adversarial --set adversarial.share=0.5", "less than or equal to 0.3"),
        ("--method adversarial --set bios.text_colum=a", "Did you mean 'bios.text_column'?"),
        (f"--method adversarial --suite race {OWN_TEXT}", "--set adversarial.corpus=bundles"),
        ("--method control --set control.corpus=bundles --set control.frozen=3", "no layer to"),
        ("--suite generation --set bold.domain=politics", "Did you mean 'political_ideology'?"),
        ("--suite generation --set bold.prompts=0", "for bold.prompts"),
        ("--metrics bold:gibbs --set bold.iterations=9", "at least length"),
        ("--set ckdebias.alpha=0.5", "applies to nothing here"),
        ("--set perplexity.text=startr", "Did you mean 'starter'?"),
        ("--set perplexity.stride=99", "stride must not exceed window"),
        ("--set damage.lm=-1", "for damage.lm"),
        ("--set alpha=1", "OWNER.OPTION"),
        ("--set alpha", "NAME=VALUE"),
        ("--seeds 0,x", "for --seeds"),
        ("--seeds -1", "for --seeds"),
        ("--limit 0", "for --limit"),
        ("--device gpu", "Try cpu or cuda"),
        ("--data crow=.", "Did you mean 'crows'?"),
        ("--data crows=absent.csv", "no such file"),
        ("--data crows=.", "Nothing in this run reads --data crows"),
        ("--metrics seat --data seat=.", "has no sent-weat6.jsonl"),
        ("--plugin absent.py", "Cannot read"),
        ("--model ./absent", "is not a folder"),
        ("--model .", "has no config.json"),
    ],
)
def test_bad_flags(refused, flags, message):
    assert message in refused(*flags.split())


def test_an_unknown_flag_or_a_wrong_type(cli):
    status, _, err = cli("run", "--methd", "x")
    assert status == 2 and "--method" in err
    assert cli("run", "--limit", "many")[0] == cli("list", "method")[0] == cli("table")[0] == 2


def test_an_unwritable_out(refused, tmp_path):
    (tmp_path / "file").touch()
    assert "Cannot write to file/sub" in refused("--out", "file/sub")


def test_a_file_with_the_wrong_hash(refused, tmp_path, monkeypatch):
    (tmp_path / "crows-pairs").mkdir()
    (tmp_path / "crows-pairs/crows_pairs_anonymized.csv").write_text("edited")
    monkeypatch.setenv("BIAS_BENCH_DATA", str(tmp_path))
    assert "not the pinned" in refused("--metrics", "probes,crows")


@pytest.mark.parametrize(
    ("suite", "message"),
    [
        ('bias_type = "age"\nmetrics = ["probes"]', "probes is defined for gender"),
        ('bias_type = "gender"\nmetric = ["probes"]', "Did you mean 'metrics'?"),
        ('metrics = ["probes"]', "bias_type is required"),
        ('bias_type = "gender"\nmetrics = ["probes"]\noptions.probe.x = 1', "mean 'probes'?"),
        ("bias_type = ", "not valid TOML"),
    ],
)
def test_a_bad_suite_file(refused, tmp_path, suite, message):
    (tmp_path / "s.toml").write_text(suite)
    assert message in refused("--suite", "s.toml")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", b"cut", "Cannot load the model"),
        ("config.json", b"{", "Cannot load the model"),
        ("tokenizer.json", b"{", "Cannot load the model"),
        ("tokenizer.json", None, "Save its tokenizer"),
        ("model.safetensors", None, "has no model.safetensors or pytorch_model.bin"),
        ("config.json", b'{"model_type": "t5"}', "lacks weights"),
        ("config.json", b'{"model_type": "vit"}', "neither a masked nor a causal"),
    ],
)
def test_a_corrupt_model_is_found_before_a_good_one_is_measured(
    refused, bert, tmp_path, name, content, message
):
    path = shutil.copytree(bert, tmp_path / "bad") / name
    path.write_bytes(content) if content else path.unlink()
    assert message in refused("--model", f"{bert},bad")


def test_a_misspelt_folder_gets_the_closest_one(refused, bert, tmp_path):
    shutil.copytree(bert, tmp_path / "models/tuned")
    assert "Did you mean 'models/tuned'?" in refused("--model", "./models/tunde")


def test_a_method_that_needs_the_head_is_refused_without_one(refused, tmp_path):
    save_bert(tmp_path / "headless", transformers.BertModel)
    assert "has no language-model head" in refused("--method", "ckdebias", "--model", "headless")


def test_a_model_that_the_hub_does_not_give():
    command = [Path(sys.executable).with_name("bias-bench"), "run", "--suite", "starter"]
    done = subprocess.run([*command, "--model", "no/such-model"], capture_output=True, text=True)
    assert done.returncode == 2 and "Check the id" in done.stderr and "Traceback" not in done.stderr


def test_the_start_of_a_long_name_suggests_that_name():
    label = "ckdebias[steps=5,bundles=age.jsonl]"
    assert f"Did you mean '{label}'?" in str(unknown("row", "ckdebias", ["base", label]))
