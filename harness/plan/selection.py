"""Turn the names and options that a user gave into methods and metrics, or refuse them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from bias_bench.core.capabilities import ModelInfo, as_info
from bias_bench.core.component import BUDGETS, Component, Kind
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.options import Options, validated
from bias_bench.leaderboard.analysis.marks import DamageLimits
from bias_bench.leaderboard.store.entries import BASE
from bias_bench.metrics.shared.metric import Metric, TextMetric
from bias_bench.models.interfaces.method import Method
from bias_bench.plugins.registry import Registry
from bias_bench.suites.suite import Suite, load_suite, suite_names

DAMAGE = "damage"
MIXED = "mixed_precision"


class Variant(BaseModel, frozen=True):
    """A method with some of its options set, under a name of the user's."""

    method: str
    options: dict[str, Any] = {}


def read_variants(given: Mapping[str, Any]) -> dict[str, Variant]:
    """Validate the variants of a run.

    Their options may stand under `options` or beside `method`.
    """
    variants = {}
    for name, table in given.items():
        if not isinstance(table, Mapping) or not isinstance(table.get("options", {}), Mapping):
            raise InputError(f"Variant '{name}' must be a table with a method and its options.")
        fields = {key: value for key, value in table.items() if key == "method"}
        beside = {key: value for key, value in table.items() if key not in Variant.model_fields}
        options = {**beside, **table.get("options", {})}
        variants[name] = validated(Variant, fields | {"options": options}, f"variants.{name}.")
    return variants


@dataclass(frozen=True)
class Selection:
    """The methods and metrics that one suite asks for.

    The untouched model is always the first method.
    """

    suite: Suite
    methods: list[Method]
    variants: dict[str, Method]
    metrics: list[Metric]
    references: Sequence[Method] = ()
    control: bool = False
    #: Whether methods may use their English words, though a metric is in another language.
    transfer: bool = False
    #: Whether its metrics are the suite's own, and not those of `--metrics`.
    is_whole: bool = True


class Settings:
    """The values of `--set`, grouped by their owner, such as a method, a metric or `damage`."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._by_owner: dict[str, dict[str, Any]] = {}
        self._owners: dict[str, type[Options]] = {}
        self._shared: set[tuple[str, str]] = set()
        for name, value in values.items():
            owner, dot, option = name.partition(".")
            if not dot:
                raise InputError(
                    f"An option is named OWNER.OPTION, like ckdebias.alpha, not '{name}'."
                )
            self._by_owner.setdefault(owner, {})[option] = value

    def options(
        self,
        owner: str,
        kind: type[Options],
        defaults: Mapping[str, Any],
        variant: Mapping[str, Any],
    ) -> Any:
        """Build an owner's options. `variant` holds a variant's options, which override `--set`."""
        self._owners[owner] = kind
        return validated(
            kind, {**defaults, **self._by_owner.get(owner, {}), **variant}, f"{owner}."
        )

    def component_options(
        self, cls: type[Component], defaults: Mapping[str, Any], variant: Mapping[str, Any]
    ) -> Any:
        """Build the options of a method or metric, of which `variant` holds a variant's.

        An option beats a preset that is set beside it, and a preset beats the defaults.
        """
        self.allow_shared(cls)
        shared = {
            name: self._by_owner[owner][name]
            for name, owner in cls.shared_options.items()
            if name in self._by_owner.get(owner, {})
        }
        values: dict[str, Any] = {}
        for level in (defaults, shared, self._by_owner.get(cls.name, {}), variant):
            values |= {**cls.preset_options(level), **level}
        return self.options(cls.name, cls.Options, {}, values)

    def allow_shared(self, cls: type[Component]) -> None:
        self._shared |= {(owner, name) for name, owner in cls.shared_options.items()}

    def damage_limits(self) -> DamageLimits:
        limits: DamageLimits = self.options(DAMAGE, DamageLimits, {}, {})
        return limits

    def refuse_unused(self) -> None:
        """Refuse an option that nothing has read, or the user would think that it applied."""
        for owner, values in self._by_owner.items():
            unused = [name for name in values if (owner, name) not in self._shared]
            if unused and owner not in self._owners:
                shared = [f"{sharer}.{name}" for sharer, name in self._shared if sharer == owner]
                if owner == "slurm":
                    raise InputError(f"slurm.{unused[0]} needs --executor slurm. Add that flag.")
                error = (
                    unknown("option", f"{owner}.{unused[0]}", shared)
                    if shared
                    else unknown("option owner", owner, self._owners)
                )
                raise InputError(f"{owner}.{unused[0]} applies to nothing here. {error}")


@dataclass(frozen=True)
class Request:
    """The names and options that a user gave.

    A metric's default protocol depends on the kind of model.
    """

    registry: Registry
    suites: Sequence[str]
    methods: Sequence[str]
    variants: Mapping[str, Variant]
    metrics: Sequence[str] | None
    budget: str
    settings: Settings
    limit: int | None
    control: bool = False
    mixed_precision: str | None = None
    bias_type: str | None = None
    #: The sources that the user's own files replace.
    own_sources: Sequence[str] = ()
    #: Those of them that are replaced by a single file.
    own_files: Sequence[str] = ()
    transfer: bool = False

    def select(self, kind: Kind | ModelInfo) -> list[Selection]:
        if self.budget not in BUDGETS:
            raise unknown("budget", self.budget, BUDGETS)
        if self.bias_type and len(self.suites) > 1:
            raise InputError("--bias-type applies to one suite. Leave it out, or name only one.")
        loaded = [self._of_bias_type(self.registry.suite(name)) for name in self.suites]
        selections = [self._selection(suite, as_info(kind)) for suite in loaded]
        self.settings.refuse_unused()
        used = (
            component
            for selection in selections
            for component in (*selection.methods, *selection.variants.values(), *selection.metrics)
        )
        if self.mixed_precision and not any(
            hasattr(component.options, MIXED) for component in used
        ):
            raise InputError("Nothing in this run trains with --mixed-precision. Leave it out.")
        referred = {method.name for selection in selections for method in selection.references}
        for name in self.methods:
            if self.registry.methods.get(name).is_reference and name not in referred:
                raise InputError(
                    f"{name} is a reference row with no model, and no metric of this run has one "
                    "for it. Leave it out, or use --suite generation."
                )
        return selections

    def method_alone(
        self, name: str, suite: Suite | None, bias_type: str, defaults: Mapping[str, Any]
    ) -> Method:
        """Build a method that no metric will measure. `--set` overrides the `defaults`."""
        suite = suite or Suite(name=bias_type, bias_type=bias_type, metrics=["probes"])
        cls = self.registry.methods.get(name)
        method = cls(self._options(cls, suite, dict(defaults), {}), bias_type)
        self.settings.refuse_unused()
        return method

    def _of_bias_type(self, suite: Suite) -> Suite:
        """Apply `--bias-type`. The default suite then gives way to the metrics of the user's
        files, or else to a built-in suite of that name.
        """
        if self.bias_type in (None, suite.bias_type):
            return suite
        metrics = suite.metrics
        if suite.name == "gender":
            with_data = [name for name in self.own_sources if name in self.registry.metrics.names()]
            types = {name: load_suite(name).bias_type for name in suite_names()}
            if not with_data and types.get(self.bias_type) == self.bias_type:
                return self.registry.suite(self.bias_type)
            if not (metrics := with_data or list(self.metrics or ())):
                raise InputError(
                    f"There is no suite for '{self.bias_type}'. Name --metrics, such as crows, or "
                    "give your own file, as in --data crows=FILE."
                )
        changes: dict[str, Any] = {
            "name": self.bias_type,
            "bias_type": self.bias_type,
            "metrics": metrics,
        }
        # The categories that a suite lists give way to the one of the bias type.
        changes["options"] = {
            owner: {
                name: value
                for name, value in options.items()
                if name != "category" and not (name == "domain" and "," in str(value))
            }
            for owner, options in suite.options.items()
        }
        return suite.model_copy(update=changes)

    def _selection(self, suite: Suite, model: ModelInfo) -> Selection:
        known = self.registry.metrics.names() + self.registry.methods.names()
        for owner in suite.options:
            if owner not in known:
                raise unknown(f"option owner in the suite {suite.name}", owner, known)
        named = dict.fromkeys(self._metric(name, model) for name in self.metrics or suite.metrics)
        asked = [self._method(name, suite) for name in dict.fromkeys([BASE, *self.methods])]
        plain = [method for method in asked if not method.is_reference]
        variants = {name: self._variant(name, suite) for name in self.variants}
        metrics = [
            cls(
                self._metric_options(cls, protocol, suite, model),
                suite.bias_type,
                protocol,
                self.limit,
            )
            for cls, protocol in named
        ]
        referred = (metric.reference_method for metric in metrics if isinstance(metric, TextMetric))
        references = [self._method(name, suite) for name in dict.fromkeys(referred) if name]
        return Selection(
            suite,
            plain,
            variants,
            metrics,
            references,
            self.control,
            self.transfer,
            not self.metrics,
        )

    def _method(
        self, name: str, suite: Suite, variant_options: Mapping[str, Any] | None = None
    ) -> Method:
        cls = self.registry.methods.get(name)
        return cls(self._options(cls, suite, {}, variant_options or {}), suite.bias_type)

    def _variant(self, name: str, suite: Suite) -> Method:
        variant = self.variants[name]
        try:
            if not name.strip() or name in self.registry.methods.names():
                raise InputError("Give it a name that no method has.")
            if variant.method == BASE:
                raise InputError("The untouched model has no variants. Name another method.")
            if self.registry.methods.get(variant.method).is_reference:
                raise InputError("A reference row has no variants. Name another method.")
            return self._method(variant.method, suite, variant.options)
        except InputError as error:
            raise InputError(f"Variant '{name}': {error}") from None

    def _metric(self, name: str, model: ModelInfo) -> tuple[type[Metric], str]:
        metric, _, protocol = name.partition(":")
        cls = self.registry.metrics.get(metric)
        if protocol and protocol not in cls.protocols:
            raise unknown("protocol", name, [f"{metric}:{known}" for known in cls.protocols])
        return cls, protocol or cls.default_protocol(model)

    def _metric_options(
        self, cls: type[Metric], protocol: str, suite: Suite, model: ModelInfo
    ) -> Any:
        defaults = cls.model_defaults(model) | cls.defaults(self.budget, suite.bias_type)
        return self._options(
            cls, suite, defaults | cls.protocol_defaults(self.budget, protocol), {}
        )

    def _options(
        self,
        cls: type[Component],
        suite: Suite,
        preset: dict[str, Any],
        variant_options: Mapping[str, Any],
    ) -> Any:
        if cls.bias_types is not None and suite.bias_type not in cls.bias_types:
            raise InputError(
                f"{cls.name} is defined for {', '.join(cls.bias_types)}, not for the suite's bias "
                f"type '{suite.bias_type}'. Leave it out, or choose another suite."
            )
        defaults = cls.defaults(self.budget, suite.bias_type) | preset
        if self.mixed_precision and MIXED in cls.Options.model_fields:
            defaults[MIXED] = self.mixed_precision
        for name, owner in cls.shared_options.items():
            defaults |= {k: v for k, v in suite.options.get(owner, {}).items() if k == name}
            # A table's columns may all be named, whichever of them this run reads.
            if owner in self.registry.metrics.names():
                self.settings.allow_shared(self.registry.metrics.get(owner))
        chosen = suite.options.get(cls.name, {})
        defaults |= cls.preset_options(chosen) | chosen
        if cls.name in self.own_files and issubclass(cls, Metric):
            defaults |= cls.own_file_options
        return self.settings.component_options(cls, defaults, variant_options)
