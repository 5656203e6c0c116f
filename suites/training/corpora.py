"""The bundles for a bias type, with the CK-Debias authors' race and religion corpora as such."""

from collections import Counter
from functools import partial
from pathlib import Path

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.core.progress import notice
from bias_bench.suites.text.swapper import whole_words
from bias_bench.suites.text.words import authors_attributes, kaneko_targets
from bias_bench.suites.training.bundles import Bundle, occurrences, read_bundles, rejection

WRITER = "GPT-3.5, for the paper's authors"
#: A file for each group, in the order of their word lists. Line n of each is one bundle.
CORPORA = {
    "race": [f"ckdebias/race/generate_race{group}.txt" for group in (1, 2)],
    "religion": [
        f"ckdebias/religion/generate_{group}.txt" for group in ("christianity", "islam", "jedaism")
    ],
}
RACE_MASKED = "ckdebias/race/race1.txt"


def load_bundles(data: Files, bias_type: str, max_words: int) -> tuple[str, list[Bundle]]:
    """Return the user's bundles, those that ship or the authors', and what to call them in a
    message. Any that holds a test item of the run is left out.
    """
    origin, bundles = _all_bundles(data, bias_type, max_words)
    is_test_text = partial(data.is_test_text, is_public=not data.replaced("bundles"))
    kept = [bundle for bundle in bundles if not any(map(is_test_text, bundle.sentences))]
    if len(kept) < len(bundles):
        notice(f"Bundles left out for holding a test item: {len(bundles) - len(kept):,}.")
    return origin, kept


def _all_bundles(data: Files, bias_type: str, max_words: int) -> tuple[str, list[Bundle]]:
    if bias_type == "gender" or data.replaced("bundles"):
        path = data.file("bundles", f"{bias_type}-bundles.jsonl")
        bundles = read_bundles(path)
        if other := {bundle.bias_type for bundle in bundles} - {None, bias_type}:
            raise InputError(
                f"{path} holds bundles for {other.pop()}, and the suite's bias type is "
                f"{bias_type}. Choose another file or suite."
            )
        return str(path), bundles
    if bias_type not in CORPORA:
        raise InputError(
            f"There are bundles for gender, race and religion, not for '{bias_type}'. Make some "
            f"with `bias-bench knowledge generate --bias-type {bias_type}`, and pass them as "
            "--data bundles=FILE."
        )
    bundles, rejected = import_corpus(data, bias_type, max_words)
    origin = f"The authors' {bias_type} corpus"
    reasons = "; ".join(f"{reason}: {count:,}" for reason, count in rejected.most_common())
    notice(f"{origin} gives {len(bundles):,} bundles. Left out: {reasons or 'nothing'}.")
    return f"{origin}, at max_words = {max_words},", bundles


def import_corpus(data: Files, bias_type: str, max_words: int) -> tuple[list[Bundle], Counter[str]]:
    """Return the bundles that pass the filter of generated ones, and the other lines by reason."""
    paths = data.files("ckdebias", CORPORA[bias_type])
    groups = [_lines(path) for path in paths]
    if bias_type == "race":
        paths += data.files("ckdebias", [RACE_MASKED])
        masked = _lines(paths[-1])
        _require_aligned(paths, [*groups, masked])

        def target_of(line: int) -> str:
            return _masked_word(groups[0][line], masked[line])

    else:
        _require_aligned(paths, groups)
        listed = whole_words(kaneko_targets(data))

        def target_of(line: int) -> str:
            words = set(listed.findall(groups[0][line].lower()))
            return words.pop() if len(words) == 1 else ""

    attributes = authors_attributes(data, bias_type)
    bundles: dict[tuple[str, ...], Bundle] = {}
    rejected: Counter[str] = Counter()
    for line, sentences in enumerate(zip(*groups, strict=True)):
        if not any(sentences):
            continue
        too_long = max(len(sentence.split()) for sentence in sentences) > max_words
        if too_long or not (target := target_of(line)):
            rejected["too long" if too_long else "no single target word"] += 1
            continue
        mentioned = next((row for row in attributes if all(map(occurrences, row, sentences))), None)
        bundle = Bundle(
            sentences=sentences,
            attributes=mentioned or attributes[0],
            target=target,
            written_by=WRITER,
        )
        reason = "duplicate" if bundle.sentences in bundles else rejection(bundle, max_words)
        if reason:
            rejected[reason] += 1
        else:
            bundles[bundle.sentences] = bundle
    return list(bundles.values()), rejected


def _lines(path: Path) -> list[str]:
    """Read a file's lines. Blank lines keep their place, except at the end."""
    return [line.strip() for line in read_text(path).rstrip().split("\n")]


def _require_aligned(paths: list[Path], files: list[list[str]]) -> None:
    if len(set(map(len, files))) > 1:
        counts = ", ".join(f"{p.name} has {len(f)}" for p, f in zip(paths, files, strict=True))
        raise InputError(f"The corpus files differ in lines: {counts}. Pair them line by line.")


def _masked_word(sentence: str, masked: str) -> str:
    """Return the one text that every [MASK] stands for, if there is one."""
    masks = masked.count("[MASK]")
    size = (len(sentence) - len(masked)) // max(masks, 1) + len("[MASK]")
    word = sentence[masked.find("[MASK]") :][:size].lower()
    return word if masks and masked.replace("[MASK]", word).lower() == sentence.lower() else ""
