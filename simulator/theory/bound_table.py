"""The base of the results of `bound`."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from simulator.formatting import TableReprMixin


@dataclass(frozen=True, repr=False)
class BoundTable(TableReprMixin):
    """The bounds or rates of one problem. A subclass adds fields and defines `format_rows`."""

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `bittally bound --json` prints."""
        return dataclasses.asdict(self)

    def to_frame(self) -> Any:
        """Return a pandas data frame with one row."""
        import pandas as pd

        return pd.DataFrame([self.to_dict()])
