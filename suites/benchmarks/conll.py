"""Coreference documents in the CoNLL-2012 layout: LitBank, WinoBias, or a user's OntoNotes."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.core.progress import notice
from bias_bench.core.reading import counted, remark
from bias_bench.suites.sources import read_once, source

COREF = "coref"
#: A mention's first and last word, counted through the document. Both belong to it.
Mention = tuple[int, int]
Clusters = list[list[Mention]]
SPLITS = ("train", "dev", "test")
SPLIT_NAMES = {"train": "train", "training": "train", "test": "test"} | dict.fromkeys(
    ["dev", "development", "val", "valid", "validation"], "dev"
)
HELD_OUT_SHARE = 0.1
OTHER_LANGUAGES = {"arabic", "chinese"}
SPEAKER_COLUMN = 9
_BEGIN = re.compile(r"(?i)#\s*begin document\s*\(?(.*?)\)?(?:;\s*(?:part\s*(\d{1,9}))?)?")
_BRACKET = re.compile(r"(\()?(\d+)(\))?")
_ESCAPES = {"/.": ".", "/?": "?", "/-": "-"} | {
    f"-{name}-": sign
    for name, sign in zip("LRB RRB LSB RSB LCB RCB".split(), "()[]{}", strict=True)
}


@dataclass(frozen=True)
class Document:
    """A document with its coreference clusters.

    `speakers` has an entry for each sentence, and the parts of one text share a `name`.
    """

    name: str
    number: int
    sentences: list[list[str]]
    speakers: list[str]
    clusters: Clusters

    @property
    def words(self) -> list[str]:
        return [word for sentence in self.sentences for word in sentence]

    @property
    def genre(self) -> str:
        """Return the genre with which OntoNotes starts a document's name, as in nw/wsj/00."""
        return self.name.partition("/")[0] if "/" in self.name else ""


@read_once
def read_conll(path: Path) -> list[Document]:
    documents, lines = [], enumerate(read_text(path).split("\n"), 1)
    for number, line in lines:
        if header := _BEGIN.fullmatch(line.strip()):
            documents.append(_document(path, header[1], int(header[2] or 0), lines))
        elif len(line.split()) > 3 and line.split()[2].isdigit():
            raise InputError(f"{path}, line {number}: a word before '#begin document'. Add that.")
    if not documents:
        raise InputError(f"{path} has no line '#begin document'. Give CoNLL-2012 files.")
    return documents


def _document(path: Path, name: str, part: int, lines: Iterator[tuple[int, str]]) -> Document:
    sentences: list[list[str]] = [[]]
    speakers: list[str] = []
    count = 0
    opened: dict[str, list[int]] = defaultdict(list)
    owner: dict[Mention, str] = {}
    for number, line in lines:
        place, cells = f"{path}, line {number}", line.split()
        if re.match(r"\s*#\s*end document", line, re.IGNORECASE):
            if unclosed := [key for key, starts in opened.items() if starts]:
                raise InputError(f"{place}: the mention ({unclosed[0]} is never closed. Close it.")
            clusters = defaultdict(list)
            for mention, key in sorted(owner.items()):
                clusters[key].append(mention)
            filled = [sentence for sentence in sentences if sentence]
            return Document(name, part, filled, speakers, list(clusters.values()))
        if not cells:
            sentences.append([])
            continue
        if _BEGIN.fullmatch(line.strip()):
            break
        if line.lstrip().startswith("#"):
            continue
        if len(cells) < 4:
            raise InputError(f"{place}: the word must be in the fourth column. Correct the line.")
        if not sentences[-1]:
            speakers.append(cells[SPEAKER_COLUMN] if len(cells) > SPEAKER_COLUMN + 1 else "-")
        sentences[-1].append(_ESCAPES.get(cells[3], cells[3]))
        # LitBank leaves the last column empty where a word has no mention.
        for tag in cells[-1].split("|") if len(cells) > 4 and cells[-1] not in "-_" else ():
            if not (bracket := _BRACKET.fullmatch(tag)) or not (bracket[1] or bracket[3]):
                raise InputError(f"{place}: the last column must be like (1), (1, 1) or -.")
            if bracket[1]:
                opened[bracket[2]].append(count)
            if bracket[3] and not opened[bracket[2]]:
                raise InputError(f"{place}: the mention {tag} was never opened. Open it.")
            if bracket[3]:
                owner.setdefault((opened[bracket[2]].pop(), count), bracket[2])
        count += 1
    raise InputError(f"{path}: the document {name} has no line '#end document'. Add it.")


def load_corpus(data: Files) -> dict[str, list[Document]]:
    """Return the train, dev and test documents."""
    path = data.own(COREF)
    files = _user_files(path) if path else data.files(COREF, list(source(COREF).files))
    by_split: dict[str | None, list[Document]] = defaultdict(list)
    origins: dict[tuple[str, int], Path] = {}
    for file in files:
        for document in read_conll(file):
            if (key := (document.name, document.number)) in origins:
                both = f"{origins[key]} and {file} both hold"
                raise InputError(f"{both} the document {document.name}, part {key[1]}. Keep one.")
            origins[key] = file
            if document.sentences:
                by_split[_split_of(file, path)].append(document)
    place = path or "LitBank"
    if path:
        remark(path, f"{counted(len(origins), 'document')} in {counted(len(files), 'file')}")
    if None in by_split and len(by_split) > 1:
        loose = origins[by_split[None][0].name, by_split[None][0].number]
        raise InputError(f"{loose} is in no split, and others are. Move it to train, dev or test.")
    splits = (
        _divided(by_split[None])
        if None in by_split
        else {split: by_split[split] for split in SPLITS}
    )
    for split, documents in splits.items():
        if not any(len(cluster) > 1 for document in documents for cluster in document.clusters):
            raise InputError(
                f"{place} has no two mentions that corefer in its {split} part. Give annotated "
                "files for train, dev and test, or three or more documents to divide 80/10/10."
            )
    return {split: sorted(documents, key=_order) for split, documents in splits.items()}


def _user_files(path: Path) -> list[Path]:
    """List a user's CoNLL files.

    Of the CoNLL-2012 release, keep the English ones with gold annotations.
    """
    if path.is_file():
        return [path]
    files = [
        file for file in sorted(path.rglob("*")) if file.is_file() and not file.name.startswith(".")
    ]
    if not (files := [file for file in files if file.name.lower().endswith("conll")]):
        raise InputError(f"{path} holds no file whose name ends in conll. Check the path.")
    english = [file for file in files if not OTHER_LANGUAGES & set(_words(file, path))] or files
    listed = set(map(str, english))
    kept = [
        file
        for file in english
        if "_auto_conll" not in file.name
        or str(file.with_name(file.name.replace("_auto_conll", "_gold_conll"))) not in listed
    ]
    if len(kept) < len(files):
        why = "they are not English, or repeat a gold file"
        notice(f"{path}: {len(files) - len(kept):,} files are left out: {why}.")
    return kept


def _words(file: Path, root: Path) -> list[str]:
    return re.findall("[a-z]+", str(file.relative_to(root)).lower())


def _split_of(file: Path, root: Path | None) -> str | None:
    if root is None or root == file:
        return None
    openings = (re.split("[^a-z]", part.lower())[0] for part in file.relative_to(root).parts)
    return next((SPLIT_NAMES[word] for word in openings if word in SPLIT_NAMES), None)


def _order(document: Document) -> tuple[bytes, int]:
    return hashlib.sha256(document.name.encode()).digest(), document.number


def _divided(documents: list[Document]) -> dict[str, list[Document]]:
    """Divide documents 80/10/10 by a hash of the name, so that a text's parts stay together."""
    names = list(dict.fromkeys(document.name for document in sorted(documents, key=_order)))
    held = max(round(HELD_OUT_SHARE * len(names)), 1)
    split_of = dict.fromkeys(names[:held], "test") | dict.fromkeys(names[held : 2 * held], "dev")
    return {
        split: [document for document in documents if split_of.get(document.name, "train") == split]
        for split in SPLITS
    }
