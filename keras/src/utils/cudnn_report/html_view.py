"""Lays out a report for a notebook."""

import html

from keras.src.utils.cudnn_report.outline import Outline
from keras.src.utils.cudnn_report.phrases import printable

# Both are legible on a light and on a dark theme.
_COLORS = {"yes*": "#1a8f3c", "no": "#d9363e"}


def to_html(outline: Outline) -> str:
    parts = [f"<p><b>{_escape(outline.title)}</b></p>"]
    if outline.rows:
        head = _row("th", [[header] for header in outline.headers])
        body = "".join(_row("td", row) for row in outline.rows)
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


def _row(tag: str, cells: list[list[str]]) -> str:
    texts = ("<br>".join(map(_colored, lines)) for lines in cells)
    row = "".join(f'<{tag} style="text-align:left">{t}</{tag}>' for t in texts)
    return f"<tr>{row}</tr>"


def _colored(line: str) -> str:
    if color := _COLORS.get(line.split(": ")[-1]):
        return f'<span style="color:{color}">{_escape(line)}</span>'
    return _escape(line)


def _escape(text: str) -> str:
    return html.escape(printable(text))
