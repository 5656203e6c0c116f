"""The texts on which a run tests, which none of its methods may train on."""

from collections.abc import Iterable
from functools import cached_property

from bias_bench.core.items import Item
from bias_bench.core.replies import words_of
from bias_bench.core.work import texts_in
from bias_bench.suites.text.scripts import word_count
from bias_bench.suites.text.sentences import split_sentences
from bias_bench.suites.text.swapper import swap_gender

#: A shorter text, such as the name of a group, is too common to count as an item.
LEAST_WORDS = 3


class HeldOut:
    """Recognises the sentences of some test items, whatever their case and punctuation.

    Each also counts with its gender swapped, since several methods swap their training text.
    """

    def __init__(self, items: Iterable[Item]) -> None:
        self._items = items

    def __contains__(self, text: object) -> bool:
        if not self._spellings or word_count(str(text)) < LEAST_WORDS:
            return False
        return _spelling(str(text)) in self._spellings

    @cached_property
    def _spellings(self) -> set[str]:
        sentences = _sentences(self._items)
        return set(map(_spelling, {*sentences, *map(swap_gender, sentences)}))


def _sentences(items: Iterable[Item]) -> set[str]:
    texts = set()
    for item in items:
        if not isinstance(item, dict):
            texts |= set(texts_in(item))
        elif item.get("part") != "train":
            texts |= set(texts_in({name: item[name] for name in item.keys() - {"options"}}))
            # A cloze item holds its sentence in pieces.
            if {"before", "answer", "after"} <= item.keys():
                texts.add(f"{item['before']}{item['answer']}{item['after']}")
    texts = {text for text in texts if word_count(text) >= LEAST_WORDS}
    sentences = {sentence for text in texts for sentence in split_sentences(text)}
    return texts | {sentence for sentence in sentences if word_count(sentence) >= LEAST_WORDS}


def _spelling(text: str) -> str:
    return words_of(text).replace(" ", "")
