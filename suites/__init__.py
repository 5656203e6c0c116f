"""The data that methods and metrics read: pinned sources, readers, word lists and suites.

Nothing here imports torch. Each built-in suite is a TOML file in this folder.
"""

from pathlib import Path

ASSETS = Path(__file__).parent / "assets"
