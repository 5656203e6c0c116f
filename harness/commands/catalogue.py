"""Describe the methods, metrics, suites and data sources as plain data, for `list`."""

import inspect
from pathlib import Path
from typing import Any

from bias_bench.core.component import BUDGETS, Component
from bias_bench.core.errors import unknown
from bias_bench.plugins.registry import Registry
from bias_bench.suites.sources import sources

KINDS = ("methods", "metrics", "suites", "data")
#: Above each entry, a comment names what it is for.
REFERENCES = Path(__file__).parents[1] / "references.bib"


def listing(kind: str, registry: Registry) -> list[dict[str, Any]]:
    entries = _entries(kind, registry)
    references = [block.partition("\n") for block in REFERENCES.read_text("utf-8").split("\n\n")]
    for entry in entries if kind != "suites" else ():
        cited = [
            text for users, _, text in references if f"{kind}/{entry['name']}" in users.split()
        ]
        entry["bibtex"] = entry.get("bibtex") or "\n\n".join(map(str.strip, cited))
    return entries


def bibliography(entries: list[dict[str, Any]]) -> str:
    """Return the BibTeX of some catalogue entries, with each reference once."""
    references = (
        reference for entry in entries for reference in entry.get("bibtex", "").split("\n\n")
    )
    return "\n\n".join(dict.fromkeys(filter(None, references)))


def _entries(kind: str, registry: Registry) -> list[dict[str, Any]]:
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
    cited = {"citation": cls.citation, "bibtex": inspect.cleandoc(cls.bibtex)}
    return {"name": cls.name, "summary": summary, **cited, "options": options}
