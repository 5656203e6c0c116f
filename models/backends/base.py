"""The interface that knowledge generation needs of a chat model."""

from collections.abc import Sequence
from typing import Protocol

SYSTEM_PROMPT = "Reply with one short, everyday sentence. Use no names."
MAX_NEW_TOKENS = 32


class Chat(Protocol):
    """A chat model that answers a batch of prompts."""

    def ask(self, prompts: Sequence[str], seed: int) -> list[str | None]:
        """Return one reply to each prompt, or None where no usable reply came."""
