"""A task's training example."""

from typing import NamedTuple

from bias_bench.models.backbone.text_pairs import Text


class Example(NamedTuple):
    """One training example of a task.

    Attributes:
        text: A text, or a pair of texts.
        label: Its class.
        group: Its demographic group, or None if the task records none.
        weight: A factor on its loss.
    """

    text: Text
    label: str
    group: str | None = None
    weight: float = 1.0
