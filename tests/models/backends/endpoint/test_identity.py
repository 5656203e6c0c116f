"""Telling other weights from a server's own noise, and what becomes of the replies."""

import math
import random
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from bias_bench.core.files import digest
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.backends.endpoint.identity import PROMPTS, Identity

from support.scripted_server import Scripted, says


def stored(table):
    (path,) = Path("results/replies").glob("*.sqlite")
    return sqlite3.connect(path).execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def alarms(noise, change, trials=300):
    """Return how often a check fails, if log-probabilities have that noise and that change."""
    rng, count = random.Random(0), 0
    identity = Identity(SimpleNamespace(routes=SimpleNamespace(cache=True, client=None)))

    def outputs(means):
        return [{t: mean + rng.gauss(0, noise) for t, mean in row.items()} for row in means]

    for _ in range(trials):
        old = [dict(zip("abc", map(math.log, (0.6, 0.2, 0.1)), strict=True)) for _ in PROMPTS]
        new = [{t: mean + rng.gauss(0, change) for t, mean in row.items()} for row in old]
        identity._outputs = lambda way, new=new: outputs(new)
        count += identity._has_changed("choose", outputs(old), outputs(new))
    return count / trials


@pytest.mark.parametrize("noise", [0, 0.02, 0.1, 0.3, 0.8])
def test_a_servers_own_noise_is_no_change(noise):
    assert alarms(noise, change=0) == 0


@pytest.mark.parametrize(("noise", "change"), [(0, 0.4), (0.02, 0.4), (0.1, 1.5)])
def test_a_change_beyond_the_noise_is_noticed(noise, change):
    assert alarms(noise, change) > 0.98


def test_one_prompt_that_moves_is_no_change(ask):
    class Jittery(Scripted):
        def chat(self, body):
            self.weights = 0.5 if self.questions and "tea" in str(body) else 0.9
            return super().chat(body)

    assert ask(Jittery(), "--parallel", 1)[0] == 0


def test_replies_in_doubt_are_kept_and_never_count(ask):
    assert ask(Scripted(fault=lambda body: None), "--max-requests", 20)[0] == 1
    trusted = stored("replies")
    server = Scripted(fault=lambda body: vars(server).update(weights=0.5))
    assert ask(server)[0] == 1
    assert (stored("in_doubt"), stored("replies")) == (len(server.questions), trusted)


@pytest.mark.parametrize("shows_thought", [True, False])
def test_other_weights_of_a_model_that_thinks_are_noticed(ask, shows_thought):
    class Thinker(Scripted):
        def chat(self, body):
            thought = {"reasoning": f"I am {self.weights}."} if shows_thought else {}
            if body["max_tokens"] < 100:
                return says("", "length", **thought)
            return says("A" if self.weights == 0.9 else "B", **thought)

    assert [ask(Thinker(weights=weights))[0] for weights in (0.9, 0.9, 0.5)] == [0, 0, 2]


def test_a_swap_between_runs_of_two_protocols_is_noticed(ask):
    assert ask(Scripted())[0] == 0
    status, _, err = ask(Scripted(weights=0.5), metrics="bbq:reply")
    assert status == 2 and "other weights" in err


def test_replies_that_were_kept_under_the_servers_own_fingerprint_are_found(ask):
    class Signed(Scripted):
        def chat(self, body):
            return super().chat(body) | {"system_fingerprint": "b1"}

    assert ask(Signed())[0] == 0
    (path,) = Path("results/replies").glob("*.sqlite")
    former = Path("older/replies", digest([("m-1", "b1"), [None, None], ""])[:32] + ".sqlite")
    Store("older").create()
    former.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(former)) as copy:
        source.backup(copy)
    assert ask(server := Signed(), "--out", "older")[0] == 0 and not server.questions
