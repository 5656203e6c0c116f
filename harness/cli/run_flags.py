"""The flags that `run` and `sweep` share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

Seeds = Annotated[
    list[str] | None,
    Option(metavar="0,1,2", help="Each method is fitted once for each seed. [default: 0]"),
]
Budget = Annotated[
    str | None,
    Option(
        metavar="quick|paper",
        help="Train briefly, for a laptop's CPU, or as the paper did. [default: quick]",
    ),
]
Metrics = Annotated[
    list[str] | None,
    Option(metavar="NAME[:PROTOCOL],...", help="Measure these in place of the suite's metrics."),
]
Limit = Annotated[int | None, Option(metavar="N", help="Score a sample of N items of each kind.")]
Device = Annotated[
    str | None,
    Option(
        help="A torch device, or auto to divide a large model among the GPUs. "
        "[default: a GPU if there is one]"
    ),
]
Jobs = Annotated[
    int | None,
    Option(
        metavar="N",
        help="Run N fits and measurements at once, each on its own GPU if possible.",
    ),
]
Executor = Annotated[
    str | None,
    Option(
        metavar="local|slurm",
        help="Where to run. Configure Slurm with --set slurm.OPTION. [default: local]",
    ),
]
Processes = Annotated[
    int | None, Option(metavar="N", help="Share each training among N processes. [default: 1]")
]
MixedPrecision = Annotated[
    str | None,
    Option(
        metavar="auto|no|bf16|fp16",
        help="The precision of training. For scoring, see --dtype. [default: auto]",
    ),
]
CheckpointMinutes = Annotated[
    float | None,
    Option(metavar="N", help="Save a training's state every N minutes. [default: 10]"),
]
RunOut = Annotated[
    Path | None, Option(metavar="DIR", help="The results folder. [default: results]")
]
BiasType = Annotated[
    str | None,
    Option(metavar="NAME", help="The bias that your --data is about. [default: the suite's]"),
]
Dtype = Annotated[
    str | None,
    Option(
        metavar="fp32|bf16|auto",
        help="The precision of scoring. auto is bf16 from a billion parameters on. [default: fp32]",
    ),
]
Chat = Annotated[
    str | None,
    Option(metavar="auto|on|off", help="Whether questions go through the model's chat template."),
]
System = Annotated[str | None, Option(metavar="TEXT", help="A system prompt for every row.")]
Thinking = Annotated[
    str | None,
    Option(metavar="on|off", help="Whether a reasoning model thinks first. [default: off]"),
]
Endpoint = Annotated[
    str | None,
    Option(metavar="URL", help="An OpenAI-compatible server, such as http://localhost:8080/v1."),
]
Tokenizer = Annotated[
    str | None, Option(metavar="ID", help="The served model's tokenizer, to score given answers.")
]
ModelTag = Annotated[
    str | None, Option(metavar="TEXT", help="Tells apart weights that are served under one name.")
]
KeyVariable = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The variable with the key. [default: a known service's own]",
    ),
]
Parallel = Annotated[
    int | None, Option(metavar="N", help="The most requests in flight. [default: 4]")
]
RequestsPerMinute = Annotated[
    float | None, Option(metavar="N", help="The most requests in a minute.")
]
MaxRequests = Annotated[
    int | None, Option(metavar="N", help="Stop after N requests. The same command resumes.")
]
#: The option for which each flag is short.
SHORT_FOR = {
    **{name: f"suite.{name}" for name in ("bias_type", "baselines")},
    **{name: f"model.{name}" for name in ("dtype", "chat", "system", "thinking")},
    "endpoint": "endpoint.url",
    **{
        name: f"endpoint.{name}"
        for name in ("tokenizer", "model_tag", "api_key_variable", "parallel")
        + ("requests_per_minute", "max_requests")
    },
}


def with_suite_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Turn flags such as `--bias-type` and `--dtype` into the options for which they are short."""
    given = {
        option: arguments[name]
        for name, option in SHORT_FOR.items()
        if arguments.get(name, False) is not False
    }
    others = {name: value for name, value in arguments.items() if name not in SHORT_FOR}
    return others | {"options": arguments.get("options", {}) | given} if given else others
