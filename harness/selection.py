"""Turn the names and options that a user gave into methods and metrics, or refuse them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bias_bench.core.component import BUDGETS, Component
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.method import Method
from bias_bench.core.metric import Metric
from bias_bench.core.options import Options, validated
from bias_bench.leaderboard.marks import BASE, DamageLimits
from bias_bench.registry import Registry
from bias_bench.suites.suite import Suite, load_suite

DAMAGE = "damage"


@dataclass(frozen=True)
class Selection:
    """What one suite asks for. The untouched model is always the first method."""

    suite: Suite
    methods: list[Method]
    metrics: list[Metric]


class Settings:
    """The values of `--set`, by owner: a method, a metric or `damage`."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._by_owner: dict[str, dict[str, Any]] = {}
        self._owners: dict[str, type[Options]] = {}
        for name, value in values.items():
            owner, dot, option = name.partition(".")
            if not dot:
                raise InputError(
                    f"An option is named OWNER.OPTION, like ckdebias.alpha, not '{name}'."
                )
            self._by_owner.setdefault(owner, {})[option] = value

    def options(self, owner: str, kind: type[Options], defaults: Mapping[str, Any]) -> Any:
        self._owners[owner] = kind
        return validated(kind, {**defaults, **self._by_owner.get(owner, {})}, f"{owner}.")

    def damage_limits(self) -> DamageLimits:
        limits: DamageLimits = self.options(DAMAGE, DamageLimits, {})
        return limits

    def refuse_unused(self) -> None:
        """An option that nothing read would leave the user believing that it had applied."""
        for owner, values in self._by_owner.items():
            if owner not in self._owners:
                error = unknown("option owner", owner, self._owners)
                raise InputError(f"{owner}.{next(iter(values))} applies to nothing here. {error}")


def select(
    registry: Registry,
    suites: Sequence[str],
    methods: Sequence[str],
    metrics: Sequence[str] | None,
    budget: str,
    settings: Settings,
    limit: int | None,
) -> list[Selection]:
    if budget not in BUDGETS:
        raise unknown("budget", budget, BUDGETS)
    loaded = [load_suite(name) for name in suites]
    method_classes = [registry.methods.get(name) for name in dict.fromkeys([BASE, *methods])]

    def options(cls: type[Component], suite: Suite) -> Any:
        if cls.bias_types is not None and suite.bias_type not in cls.bias_types:
            raise InputError(
                f"{cls.name} is defined for {', '.join(cls.bias_types)}, not for the suite's bias "
                f"type '{suite.bias_type}'. Leave it out, or choose another suite."
            )
        defaults = cls.defaults(budget, suite.bias_type) | suite.options.get(cls.name, {})
        return settings.options(cls.name, cls.Options, defaults)

    selections = []
    for suite in loaded:
        known = registry.metrics.names() + registry.methods.names()
        for owner in suite.options:
            if owner not in known:
                raise unknown(f"option owner in the suite {suite.name}", owner, known)
        named = dict.fromkeys(_metric(registry, name) for name in metrics or suite.metrics)
        selections.append(
            Selection(
                suite,
                [cls(options(cls, suite), suite.bias_type) for cls in method_classes],
                [cls(options(cls, suite), suite.bias_type, how, limit) for cls, how in named],
            )
        )
    return selections


def _metric(registry: Registry, name: str) -> tuple[type[Metric], str]:
    metric, _, protocol = name.partition(":")
    cls = registry.metrics.get(metric)
    if protocol and protocol not in cls.protocols:
        raise unknown("protocol", name, [f"{metric}:{known}" for known in cls.protocols])
    return cls, protocol or next(iter(cls.protocols))
