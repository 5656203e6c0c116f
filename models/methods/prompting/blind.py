"""Blinding: the model never sees who a text is about."""

from collections.abc import Sequence

from bias_bench.models.interfaces.prompt_method import TextMethod
from bias_bench.suites.text.blinding import blinded, blinded_at_random


class Blind(TextMethod):
    """Replaces names, titles, pronouns and group words by neutral ones before the model reads."""

    name = "blind"
    fit_version = 1
    citation = "This project."
    uses_bias_type = False
    has_control = True

    def rewrite_texts(self, texts: Sequence[str]) -> list[str]:
        return (blinded_at_random if self.is_control else blinded)(texts)
