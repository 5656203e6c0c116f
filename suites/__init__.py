"""What is measured on: pinned sources, readers, word lists, the swapper and the suites."""

from pathlib import Path

ASSETS = Path(__file__).parent / "assets"
