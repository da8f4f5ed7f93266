"""A user's table whose cells are all 0 or 1, or no or yes."""

from dataclasses import replace
from typing import Any

import numpy as np

from simulator.errors import InputError
from simulator.files import Matrix, load_matrix


def load_binary_table(data: Any, columns: tuple[str, ...], **options: Any) -> Matrix:
    """Load the table as uint8. Raise an `InputError` that names a column with another value."""
    table = load_matrix(data, columns=columns, **options)
    is_invalid = (table.values != 0) & (table.values != 1)
    if is_invalid.any():
        row, column = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
        raise InputError(
            f"Column {table.names[column]!r} holds {table.values[row, column]:g}, and only 0 and 1 "
            "are allowed. Recode it, or list the other columns in source.columns=a+b."
        )
    return replace(table, values=table.values.astype(np.uint8))
