"""`knowledge generate`: fill a file with bundles, spread evenly over the target words."""

import heapq
import random
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, StringConstraints

from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.files import digest, require_writable
from bias_bench.core.progress import progress
from bias_bench.models.knowledge.chat import Chat, EndpointChat, LocalChat
from bias_bench.models.knowledge.drafting import draft, swapper
from bias_bench.models.knowledge.journal import Attempt, Journal
from bias_bench.models.knowledge.words import Words, find_words
from bias_bench.suites.sources import Data
from bias_bench.suites.training.bundles import Bundle, read_bundles, write_bundles

GIVE_UP_AFTER = 200
# A rejected try counts for this share of a bundle, so that no hopeless target holds up the rest.
REJECTION_WEIGHT = 0.5


class Job(BaseModel, frozen=True, extra="forbid"):
    """The settings of `knowledge generate`, which its flags describe."""

    out: Path
    model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    count: int = Field(1000, ge=1)
    endpoint: str | None = None
    api_key_variable: str | None = None
    parallel: int = Field(8, ge=1, le=256)
    bias_type: Annotated[str, StringConstraints(to_lower=True, min_length=1)] = "gender"
    attributes: str | Path = "everyday"
    targets: Path | None = None
    counterparts: Literal["rules", "prompt"] = "rules"
    temperature: float = Field(0.7, ge=0, le=2)
    batch_size: int = Field(64, ge=1, le=4096)
    seed: int = Field(0, ge=0)
    device: str | None = None
    data: dict[str, Path] = {}
    dtype: Literal["fp32", "bf16", "auto"] = "fp32"


@dataclass(frozen=True)
class Report:
    """The totals of a generation job, including the earlier parts of a resumed one."""

    out: Path
    bundles: int
    requested: int
    rejected: dict[str, int]

    def __str__(self) -> str:
        lines = [f"{self.out} holds {self.bundles} bundles, from {self.requested} tries."]
        lines += [f"{count:7} rejected: {reason}" for reason, count in self.rejected.items()]
        return "\n".join(lines)


def generate(job: Job) -> Report:
    """Add to `job.out` until it holds `job.count` bundles. Lines that the user removed stay out."""
    require_writable(job.out.parent)
    words = find_words(Data(job.data), job.bias_type, str(job.attributes), job.targets)
    settings = job.model_dump(include={"model", "bias_type", "counterparts", "temperature", "seed"})
    try:
        with FileLock(f"{job.out}.lock", timeout=0):
            journal = Journal(job.out, {**settings, "word lists": digest(asdict(words))[:12]})
            bundles = read_bundles(job.out) if job.out.exists() else []
            if len(bundles) < job.count:
                _fill(job, words, journal, bundles)
    except Timeout:
        raise InputError(f"Another job is writing {job.out}. Choose another --out.") from None
    return _report(job, journal.attempts, bundles)


def _fill(job: Job, words: Words, journal: Journal, bundles: list[Bundle]) -> None:
    chat, swap = _open_chat(job), swapper(words, job.bias_type)
    seen = {_identity(attempt.sentences) for attempt in journal.attempts if not attempt.rejected}
    fruitless = 0
    with progress("Generating bundles", job.count - len(bundles)) as advance:
        while len(bundles) < job.count:
            seed = random.Random(f"{job.seed}:{len(journal.attempts)}").getrandbits(31)
            size = min(job.batch_size, 2 * (job.count - len(bundles)))
            plans = _plan(words, journal.attempts, size, random.Random(seed))
            batch = draft(chat, plans, swap, job.counterparts == "prompt", seed)
            for example in batch:
                if not example.rejected:
                    example.rejected = "duplicate" if _identity(example.sentences) in seen else None
                    seen.add(_identity(example.sentences))
            # The bundles are saved first. If the journal then misses the batch, it is asked again.
            saved = {bundle.sentences for bundle in bundles}
            new = [
                Bundle(
                    sentences=example.sentences,
                    attributes=example.attributes,
                    target=example.target,
                    written_by=job.model,
                    bias_type=job.bias_type,
                )
                for example in batch
                if not example.rejected and example.sentences not in saved
            ]
            journal.begin()
            if new:
                bundles += new
                write_bundles(job.out, bundles)
            journal.add(batch)
            advance(len(new))
            fruitless = 0 if new else fruitless + len(batch)
            if fruitless >= GIVE_UP_AFTER:
                raise BiasBenchError(
                    f"The last {fruitless} replies gave no bundle. Try a stronger --model.\n"
                    f"{_report(job, journal.attempts, bundles)}"
                )


def _open_chat(job: Job) -> Chat:
    if job.endpoint:
        return EndpointChat(
            job.endpoint, job.model, job.temperature, job.api_key_variable, job.parallel
        )
    return LocalChat(job.model, job.temperature, job.device, job.dtype)


def _plan(words: Words, past: list[Attempt], size: int, rng: random.Random) -> list[Attempt]:
    """Return the next requests: the least covered targets, each asked for the groups in turn."""
    tries = Counter(attempt.target for attempt in past)
    cover = dict.fromkeys(words.targets, 0.0)
    for attempt in past:
        cover[attempt.target] += REJECTION_WEIGHT if attempt.rejected else 1
    queue = sorted((cover[target], rng.random(), i) for i, target in enumerate(words.targets))
    plans = []
    for _ in range(size):
        covered, tiebreak, i = queue[0]
        heapq.heapreplace(queue, (covered + 1, tiebreak, i))
        target = words.targets[i]
        attributes = rng.choice(words.attributes)
        first = (i + tries[target]) % len(attributes)
        plans.append(Attempt(attributes=attributes, first=first, target=target))
        tries[target] += 1
    return plans


def _identity(sentences: tuple[str, ...]) -> frozenset[str]:
    return frozenset(sentence.lower() for sentence in sentences)


def _report(job: Job, attempts: list[Attempt], bundles: list[Bundle]) -> Report:
    rejected = Counter(attempt.rejected for attempt in attempts if attempt.rejected)
    return Report(job.out, len(bundles), len(attempts), dict(rejected.most_common()))
