"""Sends files from the driver to the nodes, through Ray's object store."""

import contextlib
import secrets
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from simulator.engines.ray.cluster import get_cpu_node_ids
from simulator.errors import InputError

_CHUNK_BYTES = 2**24
_REMOVAL_TIMEOUT_SECONDS = 30.0


def _get_staging_directory(store_id: str) -> Path:
    """The directory on this node that holds the files of one `FileStore`."""
    return Path(tempfile.gettempdir(), f"bittally-inputs-{store_id}")


@ray.remote(num_cpus=0, max_retries=0)
def _remove_staged_files(store_id: str) -> None:
    shutil.rmtree(_get_staging_directory(store_id), ignore_errors=True)


@dataclass(frozen=True)
class FileBundle:
    """References to the contents of some files, by relative path. A task takes it as argument."""

    store_id: str
    bundle_id: str
    chunk_refs: Mapping[str, list[Any]]

    def stage_files(self) -> Path:
        """Return a directory with exactly these files. It is written once on each node."""
        parent = _get_staging_directory(self.store_id)
        directory = parent / self.bundle_id
        try:
            if not directory.is_dir():
                parent.mkdir(mode=0o700, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=parent) as temporary_directory:
                    self._write_files(Path(temporary_directory, "files"))
                    Path(temporary_directory, "files").rename(directory)
        except OSError as error:
            if not directory.is_dir():  # Otherwise another worker of this node has written it.
                raise InputError(
                    f"A node cannot write the input files to {parent}: {error.strerror}. "
                    "Start Ray there with TMPDIR on a disk that has space for them."
                ) from error
        return directory

    def _write_files(self, directory: Path) -> None:
        directory.mkdir()
        for name, chunk_refs in self.chunk_refs.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            with (directory / name).open("wb") as file:
                file.writelines(map(ray.get, chunk_refs))


class FileStore:
    """The files that one engine has shared. Each version of a file is uploaded once."""

    def __init__(self) -> None:
        self._store_id = secrets.token_hex(16)
        self._chunk_refs: dict[tuple[Any, ...], list[Any]] = {}
        self._bundles: dict[frozenset[Any], FileBundle] = {}

    def share_files(self, files: Mapping[str, Path]) -> FileBundle:
        versions = {name: self._upload_file(path) for name, path in files.items()}
        chunk_refs = {name: self._chunk_refs[version] for name, version in versions.items()}
        bundle = FileBundle(self._store_id, secrets.token_hex(8), chunk_refs)
        return self._bundles.setdefault(frozenset(versions.items()), bundle)

    def _upload_file(self, path: Path) -> tuple[Any, ...]:
        """Returns the file's key in `_chunk_refs`."""
        try:
            status = path.stat()
            version = path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns
            if version not in self._chunk_refs:
                with path.open("rb") as file:
                    chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
                    self._chunk_refs[version] = [ray.put(chunk) for chunk in chunks]
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        return version

    def close(self) -> None:
        """Remove the staged files from every node that can run trials."""
        if not self._bundles or not ray.is_initialized():
            return
        with contextlib.suppress(ray.exceptions.RayError):
            removals = [
                _remove_staged_files.options(
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False)
                ).remote(self._store_id)
                for node_id in get_cpu_node_ids()
            ]
            ray.wait(removals, num_returns=len(removals), timeout=_REMOVAL_TIMEOUT_SECONDS)
