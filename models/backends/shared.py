"""What the local and the endpoint's back end share: seeds, and how answers are joined."""

from bias_bench.core.files import digest

MERGED = "its answer changes the tokens of its prompt"


def item_seed(seed: int, key: str) -> int:
    """Return the seed of one reply, so that it does not depend on what else is asked."""
    return int(digest([seed, key])[:7], 16)


def joined_answer(text: str, answer: str) -> tuple[str, str]:
    """Return a plain prompt without the spaces at its end, and the prompt with its answer."""
    return text.rstrip(), f"{text} {answer}"


def keeps_prefix(prefix: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """Tell whether a prompt with its answer has the prompt's own tokens, and then some more."""
    return whole[: len(prefix)] == prefix and 0 < len(prefix) < len(whole)
