"""This module colours a listing line by line, so that a page costs the same in any model."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

from markupsafe import Markup, escape
from pygments.lexer import Lexer, RegexLexer
from pygments.lexers.asm import GasLexer
from pygments.token import Comment, Keyword, Name, Number, String, Text

from tensormill.errors import printable

_LONGEST_LINE = 2000
_CLASSES = {
    Comment: "comment",
    String: "string",
    Number: "literal",
    Keyword.Type: "type",
    Name.Label: "type",
    Name.Attribute: "type",
    Name.Function: "op",
    Name.Variable: "value",
}


class _MlirLexer(RegexLexer):
    """This lexer colours MLIR, and suits the schedule too."""

    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"//.*", Comment),
            (r'(?<!\()"\w+\.[\w.]+"(?=\()', Name.Function),
            (r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""", String),
            (r"%[\w.#$-]+", Name.Variable),
            (r"[@^#][\w.$]+", Name.Label),
            (r"(?:tensor|memref|vector)<[^<>]*>|(?:[su]?i\d+|b?f\d+|index)\b", Keyword.Type),
            (r"[a-z_]\w*\.[\w.]+", Name.Function),
            (r"-?(?:0x[0-9A-Fa-f]+|\d+\.?\d*(?:[eE][-+]?\d+)?)", Number),
            (r"\w+|\s+|.", Text),
        ]
    }


def lexer_for(member: str) -> Lexer:
    return GasLexer() if member.endswith(".s") else _MlirLexer()


def highlight(line: str, lexer: Lexer, wanted: re.Pattern[str] | None) -> Markup:
    """Colour a line. A very long one is cut to its start, or to what is around its first match."""
    if len(line) > _LONGEST_LINE:
        first = wanted and wanted.search(line)
        start = max(first.start() - _LONGEST_LINE // 2, 0) if first else 0
        end = start + _LONGEST_LINE
        line = "… " * bool(start) + line[start:end] + " …" * (end < len(line))
    line = printable(line.expandtabs())
    parts, position = [], 0
    matches = [found.span() for found in wanted.finditer(line)] if wanted else []
    for _, kind, text in lexer.get_tokens_unprocessed(line + "\n"):
        end = min(position + len(text), len(line))
        marked = "".join(_marked(line, position, end, matches))
        name = _CLASSES.get(kind) or _CLASSES.get(kind.parent or kind)
        parts.append(f'<span class="{name}">{marked}</span>' if name else marked)
        position = end
    return Markup("".join(parts))


def _marked(line: str, start: int, end: int, matches: list[tuple[int, int]]) -> Iterator[str]:
    for low, high in matches:
        if low < end and high > start:
            low, high = max(low, start), min(high, end)
            yield f"{escape(line[start:low])}<mark>{escape(line[low:high])}</mark>"
            start = high
    yield escape(line[start:end])
