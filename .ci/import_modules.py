"""Imports every module of granjax. With --requirements, prints its dependencies' names instead."""

import importlib
import sys
import tomllib
from pathlib import Path

if "--requirements" in sys.argv:
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    print(*(requirement.partition(">=")[0] for requirement in project["dependencies"]), sep="\n")
else:
    paths = [path for path in Path("granjax").rglob("*.py") if path.stem != "__main__"]
    for path in paths:
        importlib.import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
    print(f"imported {len(paths)} modules")
