"""Typed options, and the errors that tell a user which one is wrong."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from bias_bench.core.errors import InputError, unknown

Model = TypeVar("Model", bound=BaseModel)


class Options(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The base class of a method's or a metric's options, which is a frozen pydantic model.

    Each field is an option that users set with `--set NAME.OPTION=VALUE`.
    """

    def to_dict(self) -> dict[str, Any]:
        """Return the options as JSON values, under the names that users type."""
        return self.model_dump(mode="json", by_alias=True)


def at_default(default: object) -> Callable[[object], bool]:
    """Make the `exclude_if` of a field that is added to a released method or metric.

    At its default, such an option is left out of keys and signatures, so stored work stays valid.

    Args:
        default: The field's default, which must give the behaviour that there was before.
    """
    return lambda value: value == default


def validated(model: type[Model], values: Mapping[str, Any], prefix: str = "") -> Model:
    """Build `model` from a user's values. `prefix` is what the user types before a field's name."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for name, value in values.items():
        if name not in fields:
            raise unknown("option", prefix + name, [prefix + field for field in fields])
        if isinstance(value, bool) and fields[name].annotation in (int, float):
            raise InputError(f"Bad value {value!r} for {prefix}{name}: give a number.")
    try:
        return model(**values)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ").replace("Input should be", "it must be")
        if first["type"].startswith("int_"):
            cause = "give a whole number"
        if not first["loc"]:
            raise InputError(f"Bad options for {prefix.rstrip('.')}: {cause}.") from None
        name = str(first["loc"][0])
        shown = prefix + (name.replace("_", "-") if prefix == "--" else name)
        if first["type"] == "missing":
            raise InputError(f"{shown} is required.") from None
        choices = get_args(fields[name].annotation)
        if first["type"] == "literal_error" and all(isinstance(choice, str) for choice in choices):
            raise unknown(shown, str(first["input"]), choices) from None
        raise InputError(f"Bad value {first['input']!r} for {shown}: {cause}.") from None
