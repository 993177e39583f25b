"""This module writes kernels in MLIR's generic form.

It needs no MLIR, which the thin client lacks, and whose bindings must not run in a user's process.
"""

from collections.abc import Iterable, Mapping, Sequence

from tensormill.ir import top
from tensormill.ir.dtypes import DTYPES
from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.tensors import DType, is_float
from tensormill.tile.program import (
    Buffer,
    Counter,
    Gemm,
    Load,
    Loop,
    Program,
    Statement,
    leaves,
    reads,
)

FORMAT_VERSION = 1
Attributes = Mapping[str, object]


def type_name(dtype: DType) -> str:
    name = dtype.name.replace("float", "f").replace("int", "i")
    return name.replace("bool", "i1")


TYPES = {type_name(dtype): dtype for dtype in DTYPES.values()}


def _attribute(value: object) -> str:
    if isinstance(value, str):
        plain = (
            chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}"
            for c in value.encode(errors="replace")
        )
        return f'"{"".join(plain)}"'
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_attribute, value))}]"
    assert isinstance(value, int)
    return str(value).lower()


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Value | Buffer, tuple[str, str]] = {}
        self._count = 0

    def op(
        self,
        name: str,
        operands: Iterable[Value | Buffer] = (),
        attributes: Attributes | None = None,
        result: Value | Buffer | None = None,
        region_from: int | None = None,
        where: str = "",
    ) -> None:
        """Print an op. With `region_from`, the lines from that one on become its region."""
        known = [self._names[x] for x in operands]
        head = f'"tile.{name}"({", ".join(name for name, _ in known)})'
        settings = ", ".join(f"{k} = {_attribute(v)}" for k, v in (attributes or {}).items())
        kind = "()"
        if result is not None:
            kind = type_name(result.dtype)
            if isinstance(result, Buffer):
                kind = f"memref<{''.join(f'{n}x' for n in result.shape)}{kind}>"
            self._names[result], self._count = (f"%{self._count}", kind), self._count + 1
            head = f"{self._names[result][0]} = {head}"
        tail = (
            f" {{{settings}}}" * bool(settings) + f" : ({', '.join(t for _, t in known)}) -> {kind}"
        )
        tail += f" loc({_attribute(where)})" * bool(where)
        if region_from is None:
            self.lines.append(head + tail)
        else:
            inside = [f"  {line}" for line in self.lines[region_from:]]
            self.lines[region_from:] = [f"{head} ({{", *inside, f"}}){tail}"]

    def declare(self, counters: Iterable[Counter]) -> None:
        for counter in counters:
            if counter not in self._names:
                self.op("counter", [], {"count": counter.count}, counter)

    def kernel(self, program: Program, op: str) -> None:
        start, self._names = len(self.lines), {}
        self.declare(program.grid)
        self.op("grid", program.grid, {"threads": program.threads})
        self.whole((*program.inputs, *program.outputs, *program.locals), program.body)
        attributes = {
            "version": FORMAT_VERSION,
            "name": program.name,
            "op": op,
            "settings": list(program.settings.items()),
            "tuned": program.tuned,
        }
        self.op("kernel", [], attributes, region_from=start, where=program.where)

    def whole(self, buffers: Iterable[Buffer], body: Sequence[Statement]) -> None:
        for buffer in buffers:
            hints = {"scope": buffer.scope, "banks": [(n, *x) for n, x in buffer.banks.items()]}
            given = {name: hint for name, hint in hints.items() if hint}
            self.op(buffer.space, [], given, result=buffer, where=buffer.where)
        for statement in leaves(body):
            self.declare(
                [*statement.domain, statement.depth]
                if isinstance(statement, Gemm)
                else statement.domain
            )
        self.body(body)

    def body(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Loop):
                self.declare([statement.counter])
            start, outside = len(self.lines), dict(self._names)
            if isinstance(statement, Loop):
                self.body(statement.body)
                settings = {"stages": statement.stages, "unrolled": statement.unrolled}
                settings |= {"ii": statement.ii} if statement.ii else {}
                self.op(
                    "loop", [statement.counter], settings, region_from=start, where=statement.where
                )
            elif isinstance(statement, Gemm):
                self.values([statement.left, statement.right])
                self.op(
                    "gemm",
                    [statement.target.buffer, statement.depth, statement.left, statement.right],
                )
            else:
                self.values(statement.operands)
                self.op("store", [statement.target.buffer, *statement.operands])
            if not isinstance(statement, Loop):
                self.op("each", statement.domain, region_from=start, where=statement.where)
            self._names = outside

    def values(self, roots: Iterable[Value]) -> None:
        for x in post_order(roots, skip=self._names.__contains__):
            if isinstance(x, top.Constant):
                number = float(x.array) if is_float(x.dtype) else int(x.array)
                self.op("number", [], {"value": repr(number)}, x)
            elif isinstance(x, Load):
                self.op("load", [x.buffer, *x.indices], result=x)
            else:
                self.op(x.op, x.operands, result=x)


def to_text(programs: Sequence[Program], op: str = "") -> str:
    """Print kernels as MLIR text.

    `op` is the ONNX operator that they stand in for, as `domain::Name`.
    """
    printer = _Printer()
    for program in programs:
        printer.kernel(program, op)
    return "\n".join(printer.lines) + "\n"


def outline(body: Sequence[Statement], known: Sequence[Buffer | Counter]) -> list[str]:
    """Return a body's printed lines.

    They are the same for bodies that differ only in the buffers and counters that they make.
    """
    printer = _Printer()
    used = (x.buffer for statement in leaves(body) for x in (statement.target, *reads(statement)))
    buffers = [*(x for x in known if isinstance(x, Buffer)), *used]
    printer.declare([x for x in known if isinstance(x, Counter)])
    printer.whole(dict.fromkeys(buffers), body)
    return printer.lines
