"""What there is to choose from, as plain data."""

import inspect
from typing import Any

from bias_bench.core.component import BUDGETS, Component
from bias_bench.core.errors import unknown
from bias_bench.registry import Registry
from bias_bench.suites.sources import sources

KINDS = ("methods", "metrics", "suites", "data")


def listing(kind: str, registry: Registry) -> list[dict[str, Any]]:
    match kind:
        case "methods":
            return [
                _described(cls)
                | {"fidelity": cls.fidelity, "needs": list(cls.needs), "offers": list(cls.offers)}
                for cls in registry.methods.working()
            ]
        case "metrics":
            return [
                _described(cls)
                | {
                    "protocols": list(cls.protocols),
                    "scores": {s.name: s.ideal for s in cls.scores},
                }
                for cls in registry.metrics.working()
            ]
        case "suites":
            return [suite.model_dump(mode="json") for suite in registry.suites.working()]
        case "data":
            return [
                {"name": name, **source.model_dump(mode="json", exclude={"files"})}
                | {
                    "files": {
                        m: {"url": p.url, "sha256": p.sha256} for m, p in source.files.items()
                    }
                }
                for name, source in sources().items()
            ]
    raise unknown("list", kind, KINDS)


def _described(cls: type[Component]) -> dict[str, Any]:
    options = {}
    for name, field in cls.Options.model_fields.items():
        name = field.alias or name
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        values: dict[str, Any] = {
            budget: cls.budgets.get(budget, {}).get(name, default) for budget in BUDGETS
        }
        options[name] = values | {"help": field.description or ""}
    summary = inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]
    return {"name": cls.name, "summary": summary, "citation": cls.citation, "options": options}
