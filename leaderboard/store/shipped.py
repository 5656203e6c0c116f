"""Which of our records the package ships. The build reads this too, so it imports none of ours."""

import json
import tomllib
from functools import cache
from pathlib import Path

LEADERBOARD = Path(__file__).parents[1]
FOLDER = LEADERBOARD / "measured"


def is_shipped(label: str, has_options: bool) -> bool:
    """Tell whether `--baselines` can use a row: one with default options, or a paper's variant."""
    return not has_options or label in _papers_rows()


def shipped_files() -> set[Path]:
    """Return the files that hold those rows and their items, without any generated texts."""
    files = {FOLDER / "store.json", FOLDER / "tests.json"}
    for path in FOLDER.glob("entries/*.json"):
        entry = json.loads(path.read_bytes())
        if is_shipped(entry["row"]["label"], bool(entry["row"].get("options"))):
            files |= {path, FOLDER / "cells" / f"{entry.get('key')}.parquet"}
    return files


@cache
def _papers_rows() -> set[str]:
    tables = (tomllib.loads(p.read_text("utf-8")) for p in LEADERBOARD.glob("papers/*/table.toml"))
    return {row for table in tables for block in table["blocks"] for row in block["rows"]}
