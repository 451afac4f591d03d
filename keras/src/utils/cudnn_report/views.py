"""Lays out an outline: as text for a terminal or a log, or as HTML."""

import html
import io
import textwrap

from rich.cells import cell_len
from rich.console import Console
from rich.console import Group
from rich.segment import Segments
from rich.table import Table
from rich.text import Text

from keras.src.utils.cudnn_report.outline import Outline

_COLORS = {"yes*": "green", "no": "red"}
# Both are legible on a light and on a dark theme.
_HTML_COLORS = {"yes*": "#1a8f3c", "no": "#d9363e"}


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def render(outline: Outline, width: int = 80) -> Group:
    """A line passes `width` only to keep a long name in one piece."""
    parts: list[Text | Segments] = []
    if outline.title:
        parts.append(_paragraph(outline.title, width, style="bold"))
    if outline.rows:
        parts.append(_table(outline, width))
    if outline.footnote:
        parts.append(_paragraph(outline.footnote, width))
    for heading, lines in outline.sections.items():
        parts.append(_paragraph(f"{heading}:", width, style="bold"))
        parts += [_paragraph(line, width, bullet="  - ") for line in lines]
    if outline.next_step:
        # It may end in a command to paste, so the terminal gets to wrap it.
        last = printable(outline.next_step)
        parts.append(Text(last, "bold", no_wrap=True, overflow="ignore"))
    return Group(*parts)


def show(outline: Outline, width: int | None = None) -> None:
    console = Console(highlight=False, width=width)
    console.print(render(outline, console.width), soft_wrap=True)


def to_text(outline: Outline, width: int | None = None) -> str:
    file = io.StringIO()
    console = Console(file=file, color_system=None, force_jupyter=False)
    console.print(render(outline, width or 80), soft_wrap=True)
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


def _paragraph(
    text: str, width: int, bullet: str = "", style: str = ""
) -> Text:
    lines = textwrap.wrap(
        printable(text),
        width,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )
    # rich never reads a `Text` as markup.
    return Text("\n".join(lines), style)


def _table(outline: Outline, width: int) -> Segments:
    rows = [[[header] for header in outline.headers], *outline.rows]
    columns = [
        [printable(line) for cell in column for line in cell]
        for column in zip(*rows)
    ]
    borders = 3 * len(columns) + 1
    widths = _column_widths(columns, width - borders)
    table = Table()
    for header, column_width in zip(outline.headers, widths):
        table.add_column(header, width=column_width, overflow="crop")
    for row in outline.rows:
        table.add_row(*(Text("\n").join(map(_colored, cell)) for cell in row))
    # On a console that is too narrow for it, rich would cut the names short.
    wide_enough = Console(width=sum(widths) + borders, force_jupyter=False)
    return Segments(wide_enough.render(table))


def _column_widths(columns: list[list[str]], room: int) -> list[int]:
    """Narrows the columns to fit `room`, but never below their longest word."""
    widths = [max(map(cell_len, lines)) for lines in columns]
    least = [max(map(cell_len, " ".join(lines).split())) for lines in columns]
    while sum(widths) > room and widths != least:
        slack = [width - word for width, word in zip(widths, least)]
        widths[slack.index(max(slack))] -= 1
    return widths


def _colored(line: str) -> Text:
    return Text(printable(line), _COLORS.get(line.split(": ")[-1], ""))


def to_html(outline: Outline) -> str:
    parts = [f"<p><b>{_escape(outline.title)}</b></p>"]
    if outline.rows:
        head = _html_row("th", [[header] for header in outline.headers])
        body = "".join(_html_row("td", row) for row in outline.rows)
        parts.append(
            f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
        )
    if outline.footnote:
        parts.append(f"<p><small>{_escape(outline.footnote)}</small></p>")
    for heading, lines in outline.sections.items():
        items = "".join(f"<li>{_escape(line)}</li>" for line in lines)
        parts.append(f"<p><b>{_escape(heading)}:</b></p><ul>{items}</ul>")
    if outline.next_step:
        parts.append(f"<p><b>{_escape(outline.next_step)}</b></p>")
    # These classes keep MathJax from reading a "$" in a name as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_row(tag: str, cells: list[list[str]]) -> str:
    texts = ("<br>".join(map(_html_line, lines)) for lines in cells)
    row = "".join(f'<{tag} style="text-align:left">{t}</{tag}>' for t in texts)
    return f"<tr>{row}</tr>"


def _html_line(line: str) -> str:
    if color := _HTML_COLORS.get(line.split(": ")[-1]):
        return f'<span style="color:{color}">{_escape(line)}</span>'
    return _escape(line)


def _escape(text: str) -> str:
    return html.escape(printable(text))
