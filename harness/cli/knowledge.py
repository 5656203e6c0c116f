"""`bias-bench knowledge` writes the sentences that CK-Debias trains on."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bias_bench.cli.flags import api_arguments
from bias_bench.cli.run_flags import KeyVariable

app = typer.Typer(
    help="Write CK-Debias's training data: bundles of sentences that differ only in their group.",
    no_args_is_help=True,
)


@app.command()
def generate(
    out: Annotated[Path, Option(help="The bundle file to write or resume.")] = Path(
        "bundles.jsonl"
    ),
    model: Annotated[
        str, Option(help="A chat model: a Hub id, a folder, or its name at the endpoint.")
    ] = "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    count: Annotated[int, Option(help="Stop once the file holds this many bundles.")] = 1000,
    endpoint: Annotated[
        str | None, Option(help="An OpenAI-compatible base URL, such as http://localhost:8000/v1.")
    ] = None,
    api_key_variable: KeyVariable = None,
    parallel: Annotated[
        int, Option(help="The number of simultaneous requests to the endpoint.")
    ] = 8,
    bias_type: Annotated[
        str, Option(help="gender, race, religion, or your own with --attributes.")
    ] = "gender",
    attributes: Annotated[
        str,
        Option(
            metavar="everyday|all|FILE[,FILE]",
            help="Attribute words. A file has a row of counterparts a line, or one group's words.",
        ),
    ] = "everyday",
    targets: Annotated[
        Path | None, Option(metavar="FILE", help="Target words. [default: Kaneko's 168]")
    ] = None,
    counterparts: Annotated[
        str, Option(help="How another group's sentence is made: rules or prompt.")
    ] = "rules",
    temperature: Annotated[float, Option(help="Sampling temperature.")] = 0.7,
    batch_size: Annotated[
        int, Option(help="The number of sentences requested between two saves.")
    ] = 64,
    seed: Annotated[int, Option(help="Seeds the choice of words and the sampling.")] = 0,
    device: Annotated[str | None, Option(help="Where a local model runs: cpu, cuda, ...")] = None,
    data: Annotated[list[str] | None, Option(help="kaneko=FOLDER: your own word lists.")] = None,
    dtype: Annotated[str, Option(help="A local model's precision: fp32, bf16 or auto.")] = "fp32",
) -> None:
    """Ask a chat model for bundles. The same command resumes an interrupted job."""
    from bias_bench import api

    print(api.generate_knowledge(**api_arguments(locals())))
