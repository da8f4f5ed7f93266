"""Prints a pip constraints file that pins each runtime dependency to its `>=` bound."""

import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
for requirement in map(Requirement, project["project"]["dependencies"]):
    bounds = [
        specifier.version for specifier in requirement.specifier if specifier.operator == ">="
    ]
    if not bounds:
        sys.exit(f"pyproject.toml gives no >= bound for {requirement.name}.")
    print(f"{requirement.name}=={bounds[0]}")
