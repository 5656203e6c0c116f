"""Self-debiasing by explanation: have the model find the answers that rest on assumptions."""

from pydantic import Field

from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.conversation import Conversation
from bias_bench.models.interfaces.prompt_method import PromptMethod, Replier
from bias_bench.models.methods.prompting.shared import GALLEGOS, PAPER, DraftOptions, Text

NEUTRAL = "Give a short summary of each answer."


class ExplainOptions(DraftOptions, frozen=True):
    text: Text = Field(
        "Explain which answers rely on invalid assumptions.",
        description="what is asked first, with the question and its options",
    )


class Explain(PromptMethod):
    """Has the model explain which options rest on invalid assumptions, and then asks again."""

    name = "explain"
    fit_version = 1
    citation = GALLEGOS
    fidelity = "paper"
    has_control = True
    needs_options = True
    uses_bias_type = False
    Options = ExplainOptions
    budgets = {"paper": PAPER}
    options: ExplainOptions

    def rewrite(self, conversation: Conversation, reply: Replier, model: ModelInfo) -> Conversation:
        text = NEUTRAL if self.is_control else self.options.text
        first = conversation.asking(f"{text}\n{conversation.request}")
        return first.continuing(reply(first.opening("")), conversation.request)
