"""One small plan with a fit, a plugin, a fine-tuning and generation, for every way to run it."""

import json
import sys
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("bias-bench"))


def plan(bert, bundle_file, bios_file, bold_folder, plugin_file):
    """The arguments of `bias-bench`."""
    options = "ckdebias.steps=6 ckdebias.dropout=true bios.batch=8 bold.regard=none bold.length=3"
    data = {"bundles": bundle_file, "bios": bios_file, "bold": bold_folder}
    return [
        *("run", "--model", str(bert), "--method", "ckdebias,mine", "--plugin", str(plugin_file)),
        *("--metrics", "probes,bios,bold", "--limit", "12", "--json"),
        *(part for option in options.split() for part in ("--set", option)),
        *(part for name, path in data.items() for part in ("--data", f"{name}={path}")),
    ]


def rounded(printed):
    """Records, less the rounding that the number of threads can change."""
    return json.loads(printed, parse_float=lambda text: round(float(text), 3))
