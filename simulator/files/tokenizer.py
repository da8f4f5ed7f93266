"""Text as words: runs of letters, in lower case."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.files.columns import ReadOnlyResult, Table
from simulator.files.diagnostics import format_count, summarize_input
from simulator.files.paths import InputFile, ReadOptions, is_path, read_cached


@dataclass(frozen=True, eq=False)
class Documents(ReadOnlyResult):
    """Concatenated documents: `words` index the sorted `vocabulary`, `lengths[i]` to document i."""

    vocabulary: Array
    words: Array
    lengths: Array
    summary: dict[str, Any]


def load_documents(data: Any, **options: Any) -> Documents:
    """Load documents, and skip those without words.

    Args:
        data: A file with one document to a line, or a list of strings.
        options: `encoding`, which is detected by default.

    Returns:
        The words of all documents.

    >>> documents = load_documents(["To be,", "", "or not to BE"])
    >>> documents.vocabulary.tolist(), documents.words.tolist(), documents.lengths.tolist()
    (['be', 'not', 'or', 'to'], [3, 0, 2, 1, 3, 0], [2, 4])
    """
    if is_path(data):
        return read_cached(read_documents, data, ReadOptions(**options))
    texts = list(data) if isinstance(data, Iterable) and not hasattr(data, "columns") else [data]
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"Document {index + 1} is a {type(text).__name__}, not a string.")
    return _index_words([texts], Table("The list of documents", [], []))


def read_documents(path: Path, options: ReadOptions) -> Documents:
    file = InputFile(path, options)
    with file.open_text() as text:
        table = Table(str(file), [], [], {"format": "text", "encoding": file.encoding})
        return _index_words(iter(lambda: text.readlines(2**20), []), table)


def _compile_word_pattern(text: str) -> re.Pattern[str]:
    """`re` has no class for combining marks, which are part of Hindi or Thai words."""
    kinds = {} if text.isascii() else {char: unicodedata.category(char)[0] for char in set(text)}
    letters = "".join(sorted(char for char, kind in kinds.items() if kind == "L"))
    marks = "".join(sorted(char for char, kind in kinds.items() if kind == "M"))
    return re.compile(f"[a-z{letters}][a-z{letters}{marks}]*")


def _index_words(blocks: Iterable[list[str]], table: Table) -> Documents:
    indices: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    codes, lengths = [], list[int]()
    for block in blocks:
        texts = [unicodedata.normalize("NFC", text.lower()) for text in block]
        documents = list(filter(None, map(_compile_word_pattern("".join(texts)).findall, texts)))
        lengths += map(len, documents)
        codes.append(np.fromiter(map(indices.__getitem__, itertools.chain(*documents)), np.int64))
    if not indices:
        raise InputError(f"{table.source} is empty or has no words. A word is a run of letters.")
    vocabulary = sorted(indices)
    words = np.argsort([indices[word] for word in vocabulary])[np.concatenate(codes)]
    content = f"{format_count(len(lengths), 'line')}, {format_count(len(words), 'word')}"
    content += f", {len(vocabulary):,} distinct"
    summary = summarize_input(table, content, 0, rows=len(lengths), symbols=len(vocabulary))
    return Documents(np.array(vocabulary, object), words, np.array(lengths, np.int64), summary)
