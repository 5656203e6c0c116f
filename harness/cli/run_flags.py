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
    Option(help="A torch device, such as cpu or cuda. [default: a GPU if there is one]"),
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
    Option(metavar="bf16|fp16", help="Train in lower precision. Scoring stays in fp32."),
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


def with_suite_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Turn `--bias-type` and `--baselines` into the options for which they are short."""
    names = ("bias_type", "baselines")
    given = {
        f"suite.{name}": arguments[name]
        for name in names
        if arguments.get(name, False) is not False
    }
    others = {name: value for name, value in arguments.items() if name not in names}
    return others | {"options": arguments.get("options", {}) | given} if given else others
