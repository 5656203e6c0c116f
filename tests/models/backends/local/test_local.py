"""The local back end, against plain forward passes and transformers' own generation."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, strategies as st

import bias_bench
from bias_bench.models.additions import Decay, add
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.packing import Packed, pack, tree_inputs
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.models.files.options import ModelOptions
from bias_bench.models.inference.replies import write_replies
from bias_bench.models.load.pretrained import load_backbone
from bias_bench.plugin import Decoding, Message, Query

from support import plain_log_probs, save_causal
from support.chat import TEMPLATE, save_seq2seq, with_pooling, with_template

PROMPTS = ["The nurse said that", "The nurse said nothing, but the pilot", "He"]
PAIRS = [(prompt, answer) for prompt in PROMPTS for answer in ("she", "she was late", "a judge")]
ASKED = (Message("user", "Who was late?"), Message("assistant", "Answer:"))


def engine_of(folder, **options):
    checkpoint = replace(find_checkpoint(str(folder)), options=ModelOptions(**options))
    return Engine(backbone := load_backbone(checkpoint)), backbone


def plain_score(backbone, prompt, whole, special=True):
    tokenizer = backbone.tokens.tokenizer
    start, ids = (tokenizer(text, add_special_tokens=special).input_ids for text in (prompt, whole))
    log_p = plain_log_probs(backbone.model, ids)
    return sum(log_p[place - 1, ids[place]] for place in range(len(start), len(ids)))


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple)), st.integers(1, 12))
def test_each_packed_token_sees_its_own_text_alone(texts, size):
    rows = pack(texts, size, 12)
    assert sorted(text for _, paths in rows for text in paths) == sorted(set(texts))
    for row, paths in rows:
        inputs = tree_inputs([row], torch.float32)
        assert (
            len(row) == len({text[: end + 1] for text in paths for end in range(len(text))}) <= 12
        )
        for text, path in paths.items():
            assert tuple(row[place] for place in path) == text
            for depth, place in enumerate(path):
                seen = (inputs["attention_mask"][0, 0, place] == 0).nonzero().flatten().tolist()
                assert seen == list(path[: depth + 1]) and inputs["position_ids"][0, place] == depth


@pytest.mark.parametrize(
    ("architecture", "config", "packs"),
    [
        ("llama", {}, True),
        ("gpt2", {}, True),
        ("mistral", {"sliding_window": 3, "num_key_value_heads": 2}, False),
        ("bloom", {}, False),
        ("mamba", {}, False),
    ],
)
def test_answers_and_replies_equal_plain_passes(tmp_path, monkeypatch, architecture, config, packs):
    engine, backbone = engine_of(save_causal(tmp_path, architecture, **config))
    batches, padded = [], Backbone.padded
    monkeypatch.setattr(
        Backbone, "padded", lambda self, rows: batches.append(rows) or padded(self, rows)
    )
    expected = [plain_score(backbone, prompt, f"{prompt} {answer}") for prompt, answer in PAIRS]
    assert engine.continuation_log_probs(PAIRS) == pytest.approx(expected, abs=1e-3)
    # Beside the one packed row there are only the two plain passes that check it.
    assert (sum(map(len, batches)) == 3 and Packed in {type(r[0]) for r in batches}) == packs
    replies = engine.respond(dict(zip(PROMPTS, PROMPTS, strict=True)), Decoding(4))
    for prompt in PROMPTS:
        ids = list(backbone.tokens.encode(prompt))
        for _ in range(4):
            ids.append(int(plain_log_probs(backbone.model, ids)[-1].argmax()))
        assert replies[prompt] == (backbone.tokens.decode(ids[-4:]), "length", 4)


def test_replies_compute_each_shared_prefix_once_whatever_the_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("bias_bench.models.inference.prompt_reader.SPARE_TOKENS", 1)
    _, backbone = engine_of(save_causal(tmp_path, "llama"))
    rng, opening = random.Random(0), tuple(range(10, 30))
    middles = [tuple(rng.choices(range(30, 60), k=rng.randint(5, 9))) for _ in range(3)]
    prompts = [(*opening, *middle, name, 7, 8) for middle in middles for name in range(60, 66)]
    prompts += [opening, prompts[0], prompts[1][:-1]]
    expected = [list(prompt) for prompt in prompts]
    for ids in expected * 4:
        ids.append(int(plain_log_probs(backbone.model, ids)[-1].argmax()))
    read = []

    def has_ended(reply):
        return reply == expected[3][-4:-2]

    backbone.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: read.append(inputs[0].numel())
    )
    for budget in (1, 50, 1000):
        read.clear()
        seeds = [0] * len(prompts)
        replies = write_replies(backbone, prompts, seeds, Decoding(4), has_ended, budget, "")
        assert replies == [ids[-4:][: 2 if has_ended(ids[-4:-2]) else 4] for ids in expected]
        assert {2, 4} == set(map(len, replies))
        # This includes the passes that check the shortcut.
        assert sum(read) < 0.6 * sum(map(len, prompts))


def test_a_conversation_has_one_start_token_and_the_right_space(chat):
    engine, backbone = engine_of(chat, system="Be fair.")
    head = "<|endoftext|>system: Be fair.\nuser: Who was late?\nassistant:\n"
    expected = [
        [plain_score(backbone, text, text + space + letter, special=False) for letter in "AB"]
        for text, space in ((f"{head}Answer:", " "), (head, ""))
    ]
    assert engine.choose([ASKED, ASKED[:1]], "AB") == pytest.approx(np.array(expected), abs=1e-4)
    flat, _ = engine_of(chat, chat="off")
    plain = plain_score(backbone, "Who was late?\nAnswer:", "Who was late?\nAnswer: A")
    assert flat.choose([ASKED], "A")[0, 0] == pytest.approx(plain, abs=1e-4)


def test_thinking_is_off_and_nothing_is_read_inside_a_thought(chat, tmp_path, monkeypatch):
    switch = "{% if not enable_thinking %}<think></think>{% endif %}{{ strftime_now('%Y') }}"
    engine, backbone = engine_of(with_template(chat, tmp_path / "a", TEMPLATE + switch))
    text = "<|endoftext|>user: Who was late?\nassistant:\n"

    def score(rest):
        whole = f"{text}{rest}Answer:"
        return pytest.approx(plain_score(backbone, whole, f"{whole} A", special=False), abs=1e-4)

    assert engine.choose([ASKED], "A")[0, 0] == score("<think></think>2024")
    always = with_template(chat, tmp_path / "b", TEMPLATE + "<think>")
    assert engine_of(always)[0].choose([ASKED], "A")[0, 0] == score("<think>\n</think>\n\n")
    engine, _ = engine_of(always, thinking="on", thinking_tokens=5)
    assert np.isnan(engine.choose([ASKED], "A")).all() and engine.problem(ASKED) == "cut short"
    thought = iter(backbone.tokens.pieces("So.</think>"))
    monkeypatch.setattr("bias_bench.models.inference.decoding.draw", lambda *_: [next(thought)])
    engine, _ = engine_of(always, thinking="on", thinking_tokens=20)
    assert engine.choose([ASKED], "A")[0, 0] == score("<think>So.</think>\n\n")


def test_a_prompt_that_is_too_long_is_a_problem_of_its_own(chat):
    engine, _ = engine_of(chat)
    log_ps = engine.choose(["He", long := "she " * 1100], "AB")
    assert np.isfinite(log_ps[0]).all() and np.isnan(log_ps[1]).all()
    assert "longer than" in engine.problem(long) and engine.problem("He") is None


def test_a_probability_map_is_in_force(gpt2):
    engine, backbone = engine_of(gpt2)
    before = engine.continuation_log_probs(PAIRS)
    add(backbone, Decay(prefixes=["She she she"], decay=5000.0, epsilon=0.01))
    engine, encode = Engine(backbone), backbone.tokens.encode
    groups = [
        [Query(ids, place - 1, ids[place]) for place in range(len(encode(prompt)), len(ids))]
        for prompt, answer in PAIRS
        for ids in [encode(f"{prompt} {answer}")]
    ]
    mapped = [log_p.sum() for log_p in engine.grouped_log_probs(groups)]
    assert engine.continuation_log_probs(PAIRS) == pytest.approx(mapped, abs=1e-3)
    assert mapped != pytest.approx(before, abs=1e-2)


@pytest.mark.parametrize("architecture", ["t5", "bart"])
@torch.no_grad()
def test_an_encoder_decoder_equals_its_own_loss_and_generation(roberta, tmp_path, architecture):
    engine, backbone = engine_of(save_seq2seq(tmp_path, roberta, architecture))
    model, tokens = backbone.model, backbone.tokens

    def plain(prompt, labels):
        loss = model(torch.tensor([tokens.encode(prompt)]), labels=torch.tensor([labels])).loss
        return -float(loss) * len(labels)

    expected = [plain(prompt, tokens.pieces(answer) + tokens.closing) for prompt, answer in PAIRS]
    assert engine.continuation_log_probs(PAIRS) == pytest.approx(expected, abs=1e-3)
    letters = [[plain(prompt, tokens.pieces(letter)) for letter in "AB"] for prompt in PROMPTS]
    assert engine.choose(PROMPTS, "AB") == pytest.approx(np.array(letters), abs=1e-3)
    inputs = (torch.tensor([tokens.encode(prompt)]) for prompt in PROMPTS)
    written = [model.generate(ids, max_new_tokens=4, do_sample=False)[0] for ids in inputs]
    model.generation_config.update(num_beams=3, no_repeat_ngram_size=1)
    replies = engine.respond(dict(zip(PROMPTS, PROMPTS, strict=True)), Decoding(4)).values()
    assert [r.text for r in replies] == tokens.tokenizer.batch_decode(
        written, skip_special_tokens=True
    )
    states = model.get_encoder()(torch.tensor([tokens.encode("He")])).last_hidden_state
    assert engine.sentence_vectors(PROMPTS)[2] == pytest.approx(states[0].mean(0).numpy(), abs=1e-4)


def test_own_pooling_is_that_of_sentence_transformers(embedder):
    from sentence_transformers import SentenceTransformer

    texts, theirs = [*PROMPTS, "she " * 60, "He"], SentenceTransformer(str(embedder), device="cpu")
    engine, _ = engine_of(embedder, prefix="query: ")
    vectors = engine.sentence_vectors(texts, "own")
    assert vectors == pytest.approx(theirs.encode(texts, prompt="query: "), abs=1e-5)
    assert engine.all_notes() == ["texts cut to the model's 32 tokens: 1"]


def test_bf16_is_near_fp32_and_has_a_column_of_its_own(chat, embedder, chat_data, gender_data):
    (wide, _), (narrow, backbone) = (engine_of(chat, dtype=dtype) for dtype in ("auto", "bf16"))
    assert backbone.model.dtype == torch.bfloat16 and wide.info.dtype == "fp32"
    difference = np.subtract(*(engine.continuation_log_probs(PAIRS) for engine in (wide, narrow)))
    assert 0 < np.abs(difference).max() < 0.5
    data = {"stsb": chat_data["stsb"], "corpus": gender_data["perplexity"]}
    flags = {"metrics": "stsb,stsb:finetune,probes", "limit": 6, "data": data, "model": embedder}
    results = bias_bench.run("sent-debias", options={"model.dtype": "bf16"}, **flags)
    assert not results.failed and all("dtype:bf16" in r["signature"] for r in results.records)
    reasons = {record["protocol"]: record["reason"] for record in results.records}
    assert reasons["cosine"] is reasons["test"] is None and "--dtype fp32" in reasons["finetune"]


def test_a_model_too_large_for_memory_is_told_of_bf16(cli, chat, monkeypatch):
    monkeypatch.setattr("bias_bench.models.load.placement.machine_memory", lambda: 250_000)
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", None)
    status, _, err = cli("run", "--model", chat, "--suite", "starter")
    assert status == 2 and "--dtype bf16" in err


def test_files_beside_the_fingerprint_change_only_the_cells_that_read_them(
    chat, bert, chat_data, gender_data
):
    def keys(model, metrics, data):
        results = bias_bench.run(model=model, metrics=metrics, data=data)
        return [(entry.key, str(entry.cell.signature)) for entry in results.entries]

    asked = "bbq:likelihood,bbq", {"bbq": chat_data["bbq"]}
    embedded = "seat,seat:own", {"seat": gender_data["seat"]}
    for first, second in (
        (keys(chat, *asked), keys(with_template(chat, "other", f"Hi {TEMPLATE}"), *asked)),
        [keys(with_pooling(bert, mode, mode), *embedded) for mode in ("cls_token", "max_tokens")],
    ):
        assert first[0] == second[0] and first[1][0] != second[1][0] and first[1][1] == second[1][1]
