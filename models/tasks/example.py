"""A task's training example."""

from typing import NamedTuple

from bias_bench.models.inference.text_pairs import Text


class Example(NamedTuple):
    """`group` is None if the task records none. `weight` multiplies the example's loss."""

    text: Text
    label: str
    group: str | None = None
    weight: float = 1.0
