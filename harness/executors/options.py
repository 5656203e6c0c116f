"""What each Slurm job asks for. None of it is part of any key."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from bias_bench.core.options import Options

SLURM = "slurm"


def _matching(pattern: str, fix: str) -> AfterValidator:
    def checked(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(fix)
        return text

    return AfterValidator(checked)


#: These go into a job script.
Word = Annotated[str, _matching(r"[\w.,:&|+*\[\]()-]+", "give a name with no space, quote or ;")]


def _minutes(given: Any) -> Any:
    """Parse a time limit.

    A form such as 10:30 is refused, since Slurm reads it as minutes and seconds and most people as
    hours.
    """
    if not isinstance(given, str) or given.strip().isdecimal():
        return given
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", given.strip())):
        raise ValueError("give minutes, or [DAYS-]HOURS:MINUTES:SECONDS")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return (24 * days + hours) * 60 + minutes + (seconds > 0)


class SlurmOptions(Options, frozen=True, coerce_numbers_to_str=True):
    """The resources that each Slurm job asks for.

    An option that is not set is left to the cluster.
    """

    partition: Word | None = None
    time: Annotated[int, BeforeValidator(_minutes)] = Field(240, ge=3)
    gpus: int | None = Field(None, ge=0)
    cpus: int | None = Field(None, ge=1)
    memory: (
        Annotated[str, _matching(r"\d+[KMGT]B?", "give a size with its unit, such as 16G")] | None
    ) = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None
