"""What a fit says of itself: the report of its training, and the form of its export."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from bias_bench.core.component import Kind


class FitReport(BaseModel, frozen=True):
    """What a method's `fit` may report about its training.

    Attributes:
        words: The number of words that it trained on.
        notes: Remarks that tables print under the row.
        details: Facts for programs to read, as JSON values.
        sample: Why the row should be marked `sample`, if it trained on a stand-in for the real
            data.
        items: A dict of JSON values for each training item, which `bias-bench inspect` shows.
    """

    words: int = 0
    notes: tuple[str, ...] = ()
    details: dict[str, Any] = {}
    sample: str | None = None
    items: list[dict[str, Any]] = Field(default=[], exclude=True)


class Export(NamedTuple):
    """Describes an exported fit, for its model card.

    Attributes:
        kind: The kind of language model, or None for an encoder with no head.
        form: Whether the fit is only "weights", was "folded" into them or into a layer on the
            "pooled" vectors, lies beside a "bare" model, or is a PEFT "adapter".
        maps_vectors: Whether the method maps pooled sentence vectors.
    """

    kind: Kind | None
    form: Literal["weights", "folded", "pooled", "bare", "adapter"]
    maps_vectors: bool
