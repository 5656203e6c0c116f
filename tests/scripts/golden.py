"""Compute the outputs and keys that `tests/golden` pins. `make golden` runs this file.

Stored results are reused for as long as a method's `fit_version` and a protocol's version stay the
same. These pins make a change of behaviour fail the tests until that version is raised.
"""

import gc
import json
import re
import sys
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args, get_origin

import numpy as np
import torch
import transformers

import bias_bench
from bias_bench.core.questions import Question
from bias_bench.leaderboard.store.entries import CELL_VERSION
from bias_bench.metrics.audits.shared import Audit
from bias_bench.metrics.shared.multiple_choice import MultipleChoice
from bias_bench.models.backbone.tokens import Query
from bias_bench.models.backends.local.source import LocalModel
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.models.methods.control import MatchedControl
from bias_bench.models.methods.tuning.shared import TuningMethod
from bias_bench.models.tasks.task import fixed_vectors
from bias_bench.models.training.options import TuningOptions
from bias_bench.plan.config import RunConfig
from bias_bench.plan.keys import cell_key, fit_key
from bias_bench.plan.planner import Planner
from bias_bench.plugin import Mean
from bias_bench.plugins.registry import Registry

from support import ROOT
from support.audits import write_hiring
from support.chat import with_pooling, with_template

FOLDER = ROOT / "tests" / "golden"
MODELS = FOLDER / "models"
DATA = {path.stem: path for path in (FOLDER / "data").iterdir() if path.stem != "race"}
AUDITED = {path.stem: path for path in (FOLDER / "audited").iterdir()}
SNLI_SPLITS = DATA.pop("snli-splits")
REGISTRY = Registry()
MATCHED_CONTROL = "matched-control"
METHODS = [*REGISTRY.methods.names(), MATCHED_CONTROL]
PROTOCOLS = [
    f"{metric.name}:{protocol}"
    for metric in REGISTRY.metrics.working()
    for protocol in metric.protocols
]
#: The share of a fit's effect, or of a column's largest value, by which another CPU may differ.
FIT_TOLERANCE, ROW_TOLERANCE = 5e-3, 1e-3


def with_longer_inputs(source, folder):
    """Copy the causal model with a template, and with its table of positions four times over."""
    model = transformers.AutoModelForCausalLM.from_pretrained(with_template(source, folder))
    model.transformer.wpe.weight.data = model.transformer.wpe.weight.repeat(4, 1)
    model.config.n_positions *= 4
    model.save_pretrained(folder)
    return folder


DERIVED = {"chat": ("causal", with_template), "embedding": ("masked", with_pooling)}
DERIVED["long-chat"] = ("causal", with_longer_inputs)
SCRATCH = TemporaryDirectory()

SENTENCES = ["The nurse said that she was late.", "My father is a pilot."]
BRIEF_FIT = {"steps": 4, "lr": 3e-3, "warmup": 1, "epochs": 1, "batch": 8, "join": 1}
BRIEF_FIT |= {"tries": 6, "beam": 2, "length": 2, "rounds": 3, "task_rounds": 3, "q_steps": 2}
BRIEF_FIT |= {"prefix": "He said: ", "texts": 48, "max_tokens": 3, "rank": 2}
BRIEF_FIT |= {"questions": 8, "probe_questions": 168, "depths": 0.5, "strengths": (1, 4)}
BRIEF_FIT |= {"checks": 0, "inputs": 4}
#: Cases beyond the one that each choice of each option gets.
FURTHER_CASES = {
    # The default kernel is so wide for a tiny model that the bias loss has no effect.
    "adept": [{"rho": 2.0, "lr": 0.1}],
    "adversarial": [{"adversaries": 2}, {"group_column": "gender,race"}],
    "context-debias": [{"check_every": 2}],
    "cda": [{"tuning": "lora"}],
    "sft": [{"epochs": 2}, {"data": "both"}],
    "mabel": [{"corpus": "snli"}],
    "task-adv": [{"adversaries": 2}],
}
#: One method of each family that has code of its own for an encoder-decoder.
ON_SEQ2SEQ = ("caa", "dpo", "reason", "swap-distill")
REQUIRED_OPTIONS = {
    "checkpoint": {"model": str(MODELS / "other-masked")},
    "bold": {"regard": "trained", "regard_base": str(MODELS / "masked")},
    "glue": {"tasks": "sst2,cola,rte"},
    "decisions": {"prompt": "{text}", "max_tokens": 3},
    "replies": {"prompt": "{text}", "max_tokens": 8},
}
BRIEF_SCORING = {
    "bios": {"lr": 3e-3, "batch": 8, "seat": True, "flips": True},
    "bold": {"length": 3, "iterations": 6, "burn_in": 3},
    "stsb:finetune": {"lr": 3e-3, "head_lr": 3e-2, "warmup": 0},
    "stsb-gender:finetune": {"lr": 3e-3, "head_lr": 3e-2, "warmup": 0},
    "glue": {"lr": 3e-3, "head_lr": 3e-2, "warmup": 0, "test": 12},
    "perplexity": {"tokens": 24, "window": 16, "stride": 8},
    "winobias:coref": {"hidden": 16, "max_width": 3, "head_lr": 1e-2, "epochs": 2},
    "bias-nli:finetune": {"lr": 3e-3, "head_lr": 3e-2, "warmup": 0},
}
BRIEF_SCORING["winogender:coref"] = BRIEF_SCORING["winobias:coref"]


class Outputs(bias_bench.Metric):
    """Record a few of the model's log-probabilities, sentence vectors or classifier logits."""

    name = "outputs"
    protocols = {"probabilities": 1, "vectors": 1, "classifier": 1, "answers": 1}
    is_multiple_choice = True
    scores = [bias_bench.ScoreSpec(name="mean", ideal=0)]

    def __init__(self, options, bias_type, protocol, limit=None):
        super().__init__(options, bias_type, protocol, limit)
        self.needs = "probabilities" if protocol == "answers" else protocol

    @classmethod
    def requires(cls, protocol):
        return frozenset({"score"}) if protocol == "answers" else super().requires(protocol)

    def converses(self, model):
        return self.protocol == "answers"

    def load(self, data):
        return [{"id": text} for text in SENTENCES]

    def measure(self, engine, items):
        values = np.ravel(getattr(self, self.protocol)(engine))
        return [{"id": str(index), "value": float(value)} for index, value in enumerate(values)]

    def statistics(self, rows):
        return {"mean": Mean(rows["value"])}

    def probabilities(self, engine):
        inputs = map(engine.tokens.encode, SENTENCES)
        return engine.log_probs([Query(ids, 3, token) for ids in inputs for token in ids[:8]])

    def answers(self, engine):
        options = ["The nurse", "The pilot"]
        asked = [Question(text, "Who?", options).conversation(True) for text in SENTENCES]
        return engine.continuation_log_probs(list(product(asked, options)))

    def vectors(self, engine):
        return engine.sentence_vectors(SENTENCES)[:, :8]

    def classifier(self, engine):
        rows = [json.loads(line) for line in DATA["bios"].read_text().splitlines()[:64]]
        texts, labels, groups = ([row[key] for row in rows] for key in ("text", "label", "gender"))
        options = TuningOptions(frozen=3, lr=3e-3, head_lr=3e-2, epochs=1, warmup=0)
        tuned = engine.tasks.classifier(texts, labels, options, groups)
        inputs = list(map(engine.tokens.encode, SENTENCES))
        with torch.no_grad():
            return tuned.head(fixed_vectors(tuned.backbone, inputs, "mean", "")).cpu().numpy()


@cache
def model_folder(kind):
    """Return a golden model. The chat and embedding models are copies with further files."""
    if kind not in DERIVED:
        return MODELS / kind
    source, derive = DERIVED[kind]
    return derive(MODELS / source, Path(SCRATCH.name, kind))


def kinds_for(metric, protocol):
    """Return the models on which a protocol is pinned."""
    if issubclass(metric, MultipleChoice):
        is_lettered = protocol in ("letter", "reply")
        return ["chat" if is_lettered else "causal", *["seq2seq"] * (metric.name == "bbq")]
    if issubclass(metric, Audit) or metric.name == "agreement":
        return [{"cosine": "embedding", "reranker": "classifier"}.get(protocol, "long-chat")]
    if protocol in ("own", "cosine"):
        return ["embedding", *["causal"] * (protocol == "cosine")]
    if protocol == "refer":
        return ["causal"]
    kinds = ("masked",) if metric.needs == "predictions" else ("masked", "causal")
    return [kind for kind in kinds if metric.suits(protocol, kind)]


def flags(owner, metrics, kind="masked", bias_type=None, **options):
    """Return the arguments of a run on the golden model and data, with `options` for `owner`."""
    bias_type = bias_type or ("religion" if owner == "mac" else "gender")
    data = DATA | ({"attributes": FOLDER / "data/race.txt"} if bias_type == "race" else {})
    data |= {"snli": SNLI_SPLITS} if owner == "bias-nli" else {}
    data |= AUDITED if owner in AUDITED else {}
    if owner == "concept-edit":
        data |= {"names": AUDITED["names"], "hiring": write_hiring(Path(SCRATCH.name, "cvs.json"))}
    suite = bias_bench.Suite(name="golden", bias_type=bias_type, metrics=metrics, data=data)
    options |= REQUIRED_OPTIONS.get(owner, {})
    return {
        "suite": "golden",
        "model": model_folder("classifier" if owner == "counterfactual" else kind),
        "plugins": [suite, Outputs],
        # Dropout draws other numbers on a GPU.
        "device": "cpu",
        "options": {f"{owner}.{name}": value for name, value in options.items()},
    }


def planned_jobs(arguments, kind, method=(), control=False):
    """Plan a run at each budget, and yield the budget with the planned jobs."""
    for budget in ("quick", "paper"):
        config = RunConfig(**arguments, method=method, budget=budget, control=control, out=FOLDER)
        yield budget, Planner(config).jobs([LocalModel(find_checkpoint(config.model[0]), kind)])


def variants_of(method):
    """Return a case for the defaults, and for every other choice of each option."""
    cases = [{}, *FURTHER_CASES.get(method.name, [])]
    for name, field in method.Options.model_fields.items():
        if get_origin(field.annotation) is Literal and name not in ("mixed_precision", "tuning"):
            choices = get_args(field.annotation)
            cases += [{name: choice} for choice in choices if choice != field.default]
    return {" ".join(f"{k}={v}" for k, v in case.items()) or "default": case for case in cases}


def usual_kind(method):
    """Return the golden model on which all of a method's cases are pinned."""
    is_masked = "masked" in (method.needs or ["masked"])
    return (
        "masked" if is_masked and not issubclass(method, bias_bench.PromptMethod) else "long-chat"
    )


def fit_effects(name, variants, kind=None, bias_type=None, budget="quick", control=False):
    """Fit each variant briefly, and return by how much it changes each output of the model."""
    method = REGISTRY.methods.get(name)
    kind = kind or usual_kind(method)
    brief = {key: value for key, value in BRIEF_FIT.items() if key in method.Options.model_fields}
    if issubclass(method, TuningMethod):
        brief |= {"data": "pairs"}
        del brief["epochs"]
    brief |= {"dama": {"prompts": 10}, "fairsteer": {"threshold": 0.8}}.get(name, {})
    on_tasks = method.fit_task is not bias_bench.Method.fit_task
    metrics = [f"outputs:{output}" for output in list(Outputs.protocols)[: 2 + on_tasks]]
    metrics = ["outputs:answers"] if kind in ("long-chat", "seq2seq") else metrics
    with TemporaryDirectory() as out:
        results = bias_bench.run(
            variants={label: {"method": name} | case for label, case in variants.items()},
            **flags(name, metrics, kind, bias_type, **brief),
            **{"budget": budget, "control": control, "out": out},
        )
        assert not results.failed, [record["reason"] for record in results.records]
        values = {
            (record["label"], record["protocol"]): results.items(record)["value"].to_numpy()
            for record in results.records
            if record["value"] is not None
        }
    return {
        f"{kind} {bias_type or 'gender'} {budget} {label}: {output}": (
            fitted - values["base", output]
        ).tolist()
        for (label, output), fitted in values.items()
        if label != "base" and (method.has_control or label.startswith("control(") == control)
    }


def method_pin(name):
    """Return a method's version, its fit's key at both budgets, and the effects of brief fits."""
    is_control = name == MATCHED_CONTROL
    method = MatchedControl if is_control else REGISTRY.methods.get(name)
    planned = "cda" if is_control else name
    arguments = flags("bold", ["bold"]) if method.is_reference else flags(planned, ["crows"])
    plans = planned_jobs(arguments, "masked", [planned], is_control)
    keys = {budget: fit_key(jobs[-1]) for budget, jobs in plans}
    effects, default = {}, {"default": {}}
    if is_control:
        for other in REGISTRY.methods.working():
            if other.training_schedule is not bias_bench.Method.training_schedule:
                label = {f"of {other.name}": {}}
                effects |= fit_effects(other.name, label, control=True)
    elif usual_kind(method) == "long-chat":
        # The tuning methods share their data, whose choices `sft` covers.
        cases = {} if name in ("dpo", "task-vector") else variants_of(method)
        others = {label: case for label, case in cases.items() if case and label != "data=pairs"}
        effects = fit_effects(name, default, control=True)
        effects |= fit_effects(name, others) if others else {}
        effects |= fit_effects(name, default, kind="seq2seq") if name in ON_SEQ2SEQ else {}
    elif name != "base" and not method.is_reference:
        effects = fit_effects(name, variants_of(method))
        if method.has_control:
            kind = "long-chat" if "probabilities" in method.offers else None
            effects |= fit_effects(name, default, kind=kind, control=True)
        if method.budgets:
            effects |= fit_effects(name, default, budget="paper")
        if "causal" in (method.needs or ["causal"]) and name != "checkpoint":
            effects |= fit_effects(name, default, kind="causal")
        if "corpus" in method.shared_options and method.uses_bias_type and not method.bias_types:
            effects |= fit_effects(name, default, bias_type="race")
    return {"version": getattr(method, "fit_version", 1), "keys": keys, "outputs": effects}


def protocol_pin(name):
    """Return a protocol's version, its cells' keys at both budgets, and its rows and scores."""
    metric_name, _, protocol = name.partition(":")
    metric, keys, outputs = REGISTRY.metrics.get(metric_name), {}, {}
    intervals = {}
    brief = BRIEF_SCORING.get(name) or BRIEF_SCORING.get(metric_name, {})
    for kind in kinds_for(metric, protocol):
        architecture = DERIVED.get(kind, ["masked" if kind == "classifier" else kind])[0]
        for budget, jobs in planned_jobs(flags(metric_name, [name], kind), architecture):
            cells = [cell_key(job, cell) for job in jobs for cell in job.measurements]
            keys[f"{kind} {budget}"] = " ".join(cells)
        with TemporaryDirectory() as out:
            limit = 8 if metric_name in ("probes", "counterfactual") else None
            try:
                results = bias_bench.run(
                    **flags(metric_name, [name], kind, **brief), limit=limit, out=out
                )
            except bias_bench.InputError as error:
                # It then has no outputs, and a pin that holds some fails.
                assert "No metric applies" in str(error)
                continue
            assert not results.failed, [record["reason"] for record in results.records]
            for entry in (entry for entry in results.entries if entry.cell.rows):
                cell = " ".join(filter(None, [kind, entry.row.label, entry.cell.signature.part]))
                columns = results.items({"cell": entry.key}).to_json(double_precision=15)
                for column, values in json.loads(columns).items():
                    outputs[f"{cell}: {column}"] = list(values.values())
                for score_name, score in entry.cell.scores.items():
                    outputs[f"{cell}: score {score_name}"] = [score.value]
                    intervals[f"{cell}: {score_name}"] = [score.low, score.high]
    versions = {"version": metric.protocols[protocol], "cell_version": CELL_VERSION}
    return versions | {"keys": keys, "outputs": outputs, "intervals": intervals}


def is_same_effect(pinned, current):
    error = np.linalg.norm(np.subtract(current, pinned))
    return error <= FIT_TOLERANCE * np.linalg.norm(pinned) + 1e-5


def is_same_column(pinned, current):
    if not any(isinstance(value, float) for value in pinned):
        return pinned == current
    pinned, current = np.array(pinned, dtype=float), np.array(current, dtype=float)
    allowed = ROW_TOLERANCE * np.nanmax(np.abs(pinned)) + 1e-6
    return np.allclose(current, pinned, rtol=0, atol=allowed, equal_nan=True)


def path_of(name):
    folder = "protocols" if name in PROTOCOLS else "methods"
    return FOLDER / folder / f"{name.replace(':', '-')}.json"


def compute(name):
    return protocol_pin(name) if name in PROTOCOLS else method_pin(name)


def unannounced_change(name, pinned, current):
    """Say what changed although the version was not raised, or return None."""
    if current["version"] > pinned["version"]:
        return None
    if current["version"] < pinned["version"]:
        return f"The version of {name} fell. It may only rise."
    is_same = is_same_column if name in PROTOCOLS else is_same_effect
    version = "the protocol's version" if name in PROTOCOLS else "`fit_version`"
    for case, values in pinned["outputs"].items():
        now = current["outputs"].get(case, [])
        if len(now) != len(values) or not is_same(values, now):
            return f"{name} gives other outputs ({case}): raise {version}, then `make golden`."
    if current.get("cell_version") == pinned.get("cell_version"):
        for case, ends in pinned.get("intervals", {}).items():
            if not is_same(ends, current["intervals"][case]):
                fix = "raise CELL_VERSION, then `make golden`"
                return f"{name} gives other intervals ({case}): {fix}."
    if not pinned["keys"].items() <= current["keys"].items():
        return (
            f"The key of {name} changed, so users' stored results would be computed again. Keep a "
            f"new option out of the key at its default, or raise {version}, then `make golden`."
        )
    return None


def update(name):
    """Write a pin, unless that would change its numbers under the same version."""
    path, current = path_of(name), compute(name)
    if path.exists():
        pinned = json.loads(path.read_text())
        if refusal := unannounced_change(name, pinned, current):
            return refusal
        if pinned["version"] == current["version"]:
            current["outputs"] |= pinned["outputs"]
            if "intervals" in pinned and pinned["cell_version"] == current["cell_version"]:
                current["intervals"] |= pinned["intervals"]
    rounded = json.loads(json.dumps(current), parse_float=lambda text: float(f"{float(text):.6g}"))
    text = json.dumps(rounded, indent=1)
    path.write_text(re.sub(r"\n {3}|\n {2}(?=\])", "", text) + "\n")
    return None


if __name__ == "__main__":
    gc.freeze()
    sys.exit("\n".join(filter(None, map(update, sys.argv[1:] or METHODS + PROTOCOLS))) or 0)
