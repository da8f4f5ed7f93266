"""Hashes that tell whether stored results still belong to the present code and data."""

import datetime
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from simulator.config import user_code

_SCALAR_TYPES = (type(None), bool, int, float, str, bytes, Decimal)


def compute_file_digest(path: str) -> str:
    status = os.stat(path)
    return _compute_file_digest(
        os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    )


@lru_cache(maxsize=256)
def _compute_file_digest(path: str, *version: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_value_digest(value: Any) -> str:
    """A hash of in-memory data, such as an array or a data frame. Copies have equal hashes."""
    digest = hashlib.sha256()
    for chunk in _serialize_value(value):
        digest.update(chunk)
    return digest.hexdigest()


def _serialize_value(value: Any) -> Iterator[Any]:
    """Buffers that depend on the contents of `value`, and not on its memory layout."""
    package = type(value).__module__.partition(".")[0]
    if _has_exact_repr(type(value)):
        yield f"{value!r},".encode()
    elif isinstance(value, list | tuple):
        yield f"sequence {len(value)}:".encode()
        if all(map(_has_exact_repr, set(map(type, value)))):
            yield repr(list(value)).encode()
        else:
            for item in value:
                yield from _serialize_value(item)
    elif isinstance(value, dict):
        yield from _serialize_value(["dict", list(value), list(value.values())])
    elif isinstance(value, np.ma.MaskedArray):
        yield from _serialize_value(["masked", value.filled(), np.ma.getmaskarray(value)])
    elif isinstance(value, np.ndarray | np.generic):
        yield f"array {value.dtype} {value.shape}:".encode()
        flat = np.ravel(value)
        yield from (
            _serialize_value(flat.tolist()) if flat.dtype.hasobject else [flat.view(np.uint8)]
        )
    elif package == "pandas" and hasattr(value, "columns"):
        yield from _serialize_value(["frame", value.index, list(value.items())])
    elif package == "pandas" and hasattr(value, "to_numpy") and hasattr(value, "dtype"):
        categories = getattr(value.dtype, "categories", None)
        # to_numpy() converts a nullable integer column with missing values to float64.
        elements = value.to_numpy(None if isinstance(value.dtype, np.dtype) else object)
        yield from _serialize_value([str(value.dtype), categories, elements])
    elif package == "scipy" and hasattr(value, "tocsr"):
        matrix = value.tocsr(copy=True)
        matrix.sum_duplicates()
        indices = [matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)]
        yield from _serialize_value(["sparse", matrix.shape, *indices, matrix.data])
    else:
        yield compute_pickle_digest(value).encode()


def _has_exact_repr(cls: type) -> bool:
    return cls in _SCALAR_TYPES or issubclass(cls, datetime.date) or cls.__name__ == "NAType"


def compute_pickle_digest(value: Any) -> str:
    """A hash of any picklable object. It depends on memory layout and library versions."""
    import joblib

    return str(joblib.hash(value, hash_name="sha1"))


def hash_repr(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def is_builtin_class(cls: type) -> bool:
    """Whether a class is part of bittally, so that stored files identify it by revision."""
    return cls.__module__.startswith(("simulator.", "protocols."))


def compute_class_digest(cls: type) -> str:
    """A hash of the code of a class and its bases, without bittally and the standard library.

    For a class in a file, it covers that file and its helper modules. For a class in a script or
    notebook, it covers the methods, and the functions and constants of the script that they name.
    """
    seen_ids: set[int] = set()
    parts = [
        describe_base_class(base, seen_ids)
        for base in cls.__mro__
        if not is_builtin_class(base)
        and base.__module__.partition(".")[0] not in sys.stdlib_module_names
    ]
    return hash_repr([compute_source_digest(cls), *parts])


def compute_source_digest(cls: type) -> str:
    """A hash of the user's source files that a class needs."""
    return user_code.compute_sources_digest(user_code.collect_sources([cls]))


def describe_base_class(base: type, seen_ids: set[int]) -> list[Any]:
    """Plain data that identify the code of a class defined in a script or an installed package."""
    if base.__module__ == "__main__":
        return list(_describe_object(base, seen_ids))
    return _compute_package_digests(base.__module__)


@lru_cache(maxsize=256)
def _compute_package_digests(module: str) -> list[str]:
    """File digests of an installed module's package, cached from their first use."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None or user_code.is_user_file(file):
        return []
    files = sorted(Path(file).parent.rglob("*.py")) if "." in module else [Path(file)]
    return [compute_file_digest(str(path)) for path in files]


def _describe_object(value: Any, seen_ids: set[int]) -> Iterator[Any]:
    if value is None or isinstance(value, str | bytes | int | float):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _describe_object(item, seen_ids)
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, np.ndarray | np.generic):
        yield compute_pickle_digest(value)
    elif id(value) not in seen_ids:
        seen_ids.add(id(value))
        yield from _describe_object(_get_object_contents(value), seen_ids)


def _get_object_contents(value: Any) -> Any:
    if isinstance(value, CodeType):
        names = vars(sys.modules["__main__"])
        used = [names[name] for name in value.co_names if name in names]
        return value.co_code, value.co_names, value.co_consts, used
    if isinstance(value, FunctionType) and value.__module__ == "__main__":
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, value.__defaults__, cells, vars(value)
    if isinstance(value, property | staticmethod | classmethod):
        return value.fget if isinstance(value, property) else value.__func__
    if inspect.isclass(value) and value.__module__ == "__main__":
        return {k: v for k, v in vars(value).items() if not k.startswith("__") and k != "_fields"}
    if type(value).__module__.startswith(("simulator.", "__main__")) and hasattr(value, "__dict__"):
        return type(value).__name__, type(value), vars(value)
    return getattr(value, "__name__", type(value).__name__)
