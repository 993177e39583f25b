"""This module takes an error's message apart, into its nodes, its cause and its next step."""

import ast
import re
from dataclasses import dataclass

# Errors give a name as Python writes it.
_NAME = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_OF_A_NODE = re.compile(rf"(?:node|layer) ({_NAME})(?: \((.*?)\))?: (.*)")
_MENTIONED = re.compile(rf"\b(?:node|(?<!no )layer|layer is) ({_NAME})|{_NAME}")


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    reason: str


@dataclass(frozen=True)
class Failure:
    causes: list[str]
    nodes: list[Node]
    next_step: str
    trace: list[str]


def explain(message: str) -> Failure:
    message, mark, trace = message.partition("\nTraceback (most recent call last)")
    lines = [line.strip() for line in message.split("\n")]
    next_step = lines.pop() if len(lines) > 1 else ""
    causes, nodes = [], []
    for line in lines:
        if found := _OF_A_NODE.fullmatch(line):
            nodes.append(Node(_unquoted(found[1]), found[2] or "", found[3]))
        else:
            causes.append(line)
            nodes += [Node(_unquoted(name), "", "") for name in _MENTIONED.findall(line) if name]
    return Failure(causes, nodes, next_step, (mark + trace).strip().splitlines())


def _unquoted(name: str) -> str:
    try:
        return str(ast.literal_eval(name))
    except (SyntaxError, ValueError):
        return name
