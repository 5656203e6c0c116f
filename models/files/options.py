"""The options `model.NAME` and `endpoint.NAME`, for which flags such as `--dtype` are short."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from bias_bench.core.options import Options


def _switch(value: Any) -> Any:
    return ("on" if value else "off") if isinstance(value, bool) else value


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
    #: The variable that holds the key. Without one, only OpenAI itself is sent OPENAI_API_KEY.
    api_key_variable: str | None = None
    parallel: int = Field(4, ge=1, le=256)
    requests_per_minute: float | None = Field(None, gt=0)
    max_requests: int | None = Field(None, ge=1)
