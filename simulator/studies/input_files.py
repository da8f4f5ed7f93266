"""Makes the calls of a study read the driver's files, on whichever node they run.

A call runs in a directory that holds only copies of the files that its experiments name. So a
relative path keeps its spelling, and a node's own file cannot shadow it or a bundled data set.
Other paths are replaced in the node's copy of the experiment.
"""

import contextlib
import hashlib
import os
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simulator.config.settings import Settings
from simulator.experiment import Experiment
from simulator.files.paths import get_bundled_name
from simulator.runs.identity import find_input_paths


class SharedFiles(typing.Protocol):
    """A picklable handle of files that `Cluster.share_files` has sent."""

    def stage_files(self) -> Path: ...


@dataclass(frozen=True)
class InputFiles:
    """The files of one call.

    Attributes:
        replacements: The relative path of the copy, for each path outside the working directory.
    """

    shared_files: SharedFiles
    replacements: Mapping[str, str]

    @contextlib.contextmanager
    def redirect_paths(self, arguments: Sequence[Any]) -> Iterator[None]:
        """Make the experiments in `arguments`, which are modified, read the copies."""
        for experiment in _find_experiments(arguments) if self.replacements else ():
            # `Experiment.params` was cached on the driver, and keeps the user's paths.
            self._replace_paths(vars(experiment), ("protocol", "task", "given"))
        with contextlib.chdir(self.shared_files.stage_files()):
            yield

    def _replace_paths(self, values: dict[str, Any], names: Sequence[str]) -> None:
        for name in names:
            value = values[name]
            if isinstance(value, str | os.PathLike):
                values[name] = self.replacements.get(os.fspath(value), value)
            elif isinstance(value, Settings):
                self._replace_paths(vars(value), list(value.fields()))
            elif name == "given" and isinstance(value, dict):
                self._replace_paths(value, list(value))


def share_input_files(
    arguments: Sequence[Any], share_files: Callable[[Mapping[str, Path]], SharedFiles]
) -> InputFiles | None:
    """Share the files that the experiments in `arguments` read. None if they name no data."""
    files: dict[str, Path] = {}
    replacements: dict[str, str] = {}
    names_data = False
    for experiment in {id(item): item for item in _find_experiments(arguments)}.values():
        names_data |= any(map(get_bundled_name, experiment.params.values()))
        values = (*experiment.params.values(), *experiment.given.values())
        spellings = {os.fspath(value) for value in values if isinstance(value, str | os.PathLike)}
        for path, members in find_input_paths(experiment.params):
            files |= {_get_staged_path(member): member for member in members}
            if Path(staged_path := _get_staged_path(Path(path))) != Path(path):
                aliases = {path, *(text for text in spellings if os.path.expanduser(text) == path)}
                replacements |= dict.fromkeys(aliases, staged_path)
    return InputFiles(share_files(files), replacements) if files or names_data else None


def _get_staged_path(path: Path) -> str:
    """A path inside the staging directory. It keeps the names that the readers interpret."""
    if not path.anchor and ".." not in path.parts:
        return path.as_posix()
    if not path.is_dir():
        return f"{_get_staged_path(path.parent)}/{path.name}"
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def _find_experiments(value: Any) -> Iterator[Experiment]:
    if isinstance(value, Experiment):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _find_experiments(item)
