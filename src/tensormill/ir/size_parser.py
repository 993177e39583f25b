"""This module reads sizes back from their text."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

from tensormill.ir.sizes import Atom, Call

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


def parse_size(text: str, symbols: Mapping[str, Atom]) -> Any:
    """Read a size, or a tuple of them, as `repr` writes it."""
    # A long text repeats its calls.
    known, encoded = dict[bytes, int](), text.encode()

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Tuple(items):
                return tuple(map(read, items))
            case ast.Name(name):
                return symbols[name].size
            case ast.Call(ast.Name(function), [x, y]):
                if (key := encoded[node.col_offset : node.end_col_offset]) not in known:
                    known[key] = Call(function, read(x), read(y)).size
                return known[key]
            case ast.UnaryOp(_, x):
                return -read(x)
            case ast.BinOp(x, sign, y):
                return _OPERATORS[type(sign)](read(x), read(y))
        return ast.literal_eval(node)

    return read(ast.parse(text, mode="eval").body)
