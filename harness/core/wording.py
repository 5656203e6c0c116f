"""Write a control's text, which has the length of a method's and says nothing of bias."""

from collections.abc import Sequence
from itertools import cycle


def of_length(sentences: Sequence[str], like: str) -> str:
    """Join whole sentences, in turn, until their words are about as many as those of `like`."""
    wanted, words = len(like.split()), list[str]()
    for sentence in cycle(sentences):
        if words and len(words) + len(sentence.split()) / 2 > wanted:
            break
        words += sentence.split()
    return " ".join(words)
