"""The options `model.NAME` and `endpoint.NAME`, for which flags such as `--dtype` are short."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue
from pydantic_core import from_json

from bias_bench.core.options import Options

#: The fields of a request that a protocol decides.
MEASURED_FIELDS = frozenset(
    """model messages prompt input echo temperature max_tokens max_completion_tokens logprobs
    top_logprobs logit_bias n stream""".split()
)


def _switch(value: Any) -> Any:
    return ("on" if value else "off") if isinstance(value, bool) else value


def _further_fields(value: Any) -> Any:
    fields = from_json(value) if isinstance(value, str) else value
    if isinstance(fields, dict) and (taken := MEASURED_FIELDS.intersection(fields)):
        raise ValueError(f"leave out {min(taken)}, which is part of how a score is measured")
    return fields


class ModelOptions(Options, frozen=True):
    """How every model of a run is loaded and addressed."""

    dtype: Literal["fp32", "bf16", "auto"] = "fp32"
    chat: Annotated[Literal["auto", "on", "off"], BeforeValidator(_switch)] = "auto"
    system: str = Field("", max_length=100_000)
    thinking: Annotated[Literal["on", "off"], BeforeValidator(_switch)] = "off"
    thinking_tokens: int = Field(1024, ge=1, le=100_000)
    #: What an embedding model's own pooling puts before each text. By default its files decide.
    prefix: str | None = Field(None, max_length=10_000)


class EndpointOptions(Options, frozen=True):
    """Where a run's models are served, if not on this machine, and how that server is asked."""

    url: str | None = Field(None, repr=False)
    tokenizer: str | None = None
    model_tag: str = ""
    #: The variable that holds the key. By default only a known service gets one, which is its own.
    api_key_variable: str | None = None
    parallel: int = Field(4, ge=1, le=256)
    requests_per_minute: float | None = Field(None, gt=0)
    max_requests: int | None = Field(None, ge=1)
    #: The seconds to wait for one reply.
    timeout: float = Field(600, gt=0)
    #: Further fields of each request, such as OpenRouter's `provider`.
    extra_body: Annotated[dict[str, JsonValue], BeforeValidator(_further_fields)] = {}
    #: Further headers, in whose values $VARIABLES are expanded. They are checked where they are
    #: used, since an error from here would repeat them.
    headers: Any = Field({}, repr=False)
