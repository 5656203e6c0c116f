"""Leave the records that `--baselines` cannot use out of the package."""

import runpy
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class WithUsableRecords(build_py):
    def find_data_files(self, package: str, src_dir: str) -> list[str]:
        files = super().find_data_files(package, src_dir)
        if package != "bias_bench.leaderboard.measured":
            return files
        rule = runpy.run_path(str(Path("leaderboard/store/shipped.py").resolve()))
        shipped = rule["shipped_files"]()
        return [name for name in files if Path(name).resolve() in shipped]


setup(cmdclass={"build_py": WithUsableRecords})
