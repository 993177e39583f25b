"""Write docs/operators.md, under the checkout or a given folder."""

import inspect
import sys
import textwrap
from pathlib import Path

import onnx

from tensormill.ir.value import OPS, Value
from tensormill_frontend.functions import has_body
from tensormill_frontend.importer import NEWEST_OPSET
from tensormill_frontend.node import converter_for
from tensormill_frontend.runtime_operators import OPERATORS

ROOT = Path(__file__).parent.parent
PAGE = """\
# Operators

`make generate` writes this page from the code.

## ONNX

Support can depend on [how a node is used](models.md#what-is-refused), so run `tensormill check` on
the model too.

**Converted directly:**
{direct}

**Expanded from their definition in the ONNX standard,** which works if the operators in that
definition do:
{expanded}

**From the domain `com.microsoft`,** as ONNX Runtime's quantizer writes them:
{runtime}

**Refused:**
{refused}

## The `top` dialect

Every op has one result, with a static shape. Elementwise ops broadcast as in NumPy.

| Op | Operands | Attributes | Notes |
| --- | --- | --- | --- |
{ops}
"""


def op_row(name: str, op: type[Value]) -> str:
    doc = inspect.cleandoc(op.__doc__ or "")
    notes = "" if doc.startswith(f"{op.__name__}(") else " ".join(doc.split())
    cells = f"`{name}`", ", ".join(op.operand_fields), ", ".join(op.attribute_fields), notes
    return f"| {' | '.join(cells)} |"


def write_operators(out: Path) -> None:
    groups: dict[str, list[str]] = {"direct": [], "expanded": [], "refused": []}
    schemas = [s for s in onnx.defs.get_all_schemas() if not s.domain]
    for schema in sorted(schemas, key=lambda schema: schema.name):
        direct = schema.name == "If" or converter_for(schema.name, NEWEST_OPSET)
        groups["direct" if direct else "expanded" if has_body(schema) else "refused"].append(
            schema.name
        )
    groups["runtime"] = sorted(OPERATORS)
    lists = {key: textwrap.fill(", ".join(names) + ".", 100) for key, names in groups.items()}
    ops = "\n".join(op_row(name, op) for name, op in OPS.items() if op.operand_fields)
    (out / "docs" / "operators.md").write_text(PAGE.format(ops=ops, **lists))


if __name__ == "__main__":
    write_operators(Path(sys.argv[1]) if sys.argv[1:] else ROOT)
