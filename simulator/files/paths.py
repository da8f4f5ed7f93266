"""Path resolution, decompression, decoding, and the cache of loaded files."""

import bz2
import contextlib
import functools
import gzip
import io
import lzma
import os
import zlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from simulator.errors import InputError, format_suggestion

MAX_BYTES = 8 * 2**30
HEAD_BYTES = 2**20
BUNDLED_DIRECTORY = Path(__file__).parent / "bundled"
SCIKIT_SETS = ("breast_cancer", "diabetes", "digits", "iris", "wine")
BUNDLED_SETS = ("alice", "heart_scale", "longley", "mushrooms", "penguins", *SCIKIT_SETS)
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip, b"BZh": bz2, b"\xfd7z": lzma}
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class ReadOptions:
    """The user's `header`, `separator` and `encoding` (None: detect), and the caller's context."""

    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    prefix: str = ""  # Of these settings in error messages, such as "source.".
    column_names: tuple[str, ...] = ()  # Names that the user selected: evidence of a header.
    keep_text: bool = False
    keep_matrix: bool = False  # A lone numeric array is not split into columns.
    is_test: bool = False


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def get_bundled_name(data: object) -> str | None:
    """Return the bundled set that `data` names. An existing file of that name takes precedence."""
    name = data.strip().lower() if isinstance(data, str) and not os.path.isfile(data) else None
    return name if name in BUNDLED_SETS else None


def list_input_files(path: Path) -> list[Path]:
    """Return the files that loading `path` reads: itself and its IDX labels, or its children."""
    if path.is_dir():
        return sorted(child for child in path.iterdir() if not child.name.startswith("."))
    labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    return [path, labels] if "idx3" in path.name and labels.is_file() else [path]


def read_cached(read: Callable[..., _Result], data: Any, *arguments: Hashable) -> _Result:
    """Call `read(path, *arguments)` once for each version of the input files."""
    path = Path(os.path.expanduser(data))
    if name := get_bundled_name(data):
        path = BUNDLED_DIRECTORY / (f"{name}.txt" if name == "alice" else f"{name}.npz")
    if not data or not os.path.exists(path):
        hint = format_suggestion(os.fspath(data), BUNDLED_SETS)
        raise InputError(f"{os.fspath(data)!r} is neither a file nor a bundled set. {hint}")
    try:
        versions = []
        for file in list_input_files(path):
            if not file.is_file():
                raise InputError(f"{file} is a subdirectory, pipe or device. Give regular files.")
            if (status := file.stat()).st_size > MAX_BYTES:
                raise InputError(f"{file} has {status.st_size:,} bytes, over the limit of 8 GiB.")
            versions.append((file.resolve(), status.st_ino, status.st_size, status.st_mtime_ns))
        return cast(_Result, _read_with_cache(read, path, tuple(versions), arguments))
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None


@functools.lru_cache(maxsize=4)
def _read_with_cache(read: Callable[..., Any], path: Path, version: Any, arguments: Any) -> Any:
    return read(path, *arguments)


@dataclass(frozen=True)
class InputFile:
    """A file, decompressed as it is read. `content` replaces it with text converted from it."""

    path: Path
    options: ReadOptions
    content: str | None = None

    def __str__(self) -> str:
        return self.path.stem if self.path.parent == BUNDLED_DIRECTORY else str(self.path)

    def open_binary(self) -> IO[bytes]:
        if self.content is not None:
            return io.BytesIO(self.content.encode())
        with self.path.open("rb") as file:
            return cast(IO[bytes], _DECOMPRESSORS.get(file.read(3), io).open(self.path, "rb"))

    @property
    def is_uncompressed(self) -> bool:
        with self.open_binary() as file:
            return isinstance(file, io.BufferedReader)

    @functools.cached_property
    def head(self) -> bytes:
        with self.open_binary() as file:
            return file.read(HEAD_BYTES) + file.readline(HEAD_BYTES)

    @functools.cached_property
    def encoding(self) -> str:
        if self.options.encoding:
            return self.options.encoding
        from charset_normalizer import from_bytes

        # `head` may end inside a UTF-16 newline. Almost any bytes decode as cp1252, so it is last.
        head = self.head[:HEAD_BYTES] if b"\0" in self.head else self.head
        matches = from_bytes(head, cp_isolation=_ENCODINGS, threshold=1, preemptive_behaviour=False)
        match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
        if match is None or "\0" in str(match):
            raise self._create_encoding_error("UTF-8, UTF-16 or Windows-1252")
        return match.encoding.replace("_", "-")

    @contextlib.contextmanager
    def open_text(self, first_line: int = 1) -> Iterator[IO[str]]:
        """Open the text at `first_line`, without a byte-order mark and with \\n line endings."""
        try:
            "".encode(self.encoding)
        except LookupError:
            raise self._create_encoding_error(f"the unknown codec {self.encoding!r}") from None
        try:
            with io.TextIOWrapper(self.open_binary(), self.encoding) as text:
                if text.read(1) != "\ufeff":
                    text.seek(0)
                for _ in range(first_line - 1):
                    text.readline()
                yield text
        except UnicodeError:
            raise self._create_encoding_error(self.encoding) from None

    def _create_encoding_error(self, encoding: str) -> InputError:
        return InputError(
            f"{self} is binary, or text that is not {encoding}. Name its Python codec with "
            f"{self.options.prefix}encoding=, such as cp1252, cp1251, shift_jis or utf-16-le."
        )
