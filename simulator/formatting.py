"""Tables as text for terminals, and as HTML for notebooks."""

import html
from collections.abc import Sequence


def format_text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Format aligned columns. Numeric columns are right-aligned."""
    columns = list(zip(header, *rows, strict=True))
    widths = [max(map(len, column)) for column in columns]
    numeric_flags = [all(cell[:1] in "0123456789-" for cell in column[1:]) for column in columns]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if is_numeric else cell.ljust(width)
            for cell, width, is_numeric in zip(line, widths, numeric_flags, strict=True)
        ).rstrip()
        for line in (header, *rows)
    )


def format_html_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line)
        for tag, line in [("th", header), *(("td", row) for row in rows)]
    ]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


class TableReprMixin:
    """Provides `repr` and notebook HTML from the (label, text) pairs of `format_rows`."""

    def format_rows(self) -> list[tuple[str, str]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        rows = self.format_rows()
        width = max(len(label) for label, _ in rows)
        return "\n".join(f"{label:<{width}}  {text}" for label, text in rows)

    def _repr_html_(self) -> str:
        template = '<tr><th>{}</th><td style="text-align: left; white-space: pre-wrap">{}</td></tr>'
        rows = (template.format(*map(html.escape, row)) for row in self.format_rows())
        return f"<table>{''.join(rows)}</table>"
