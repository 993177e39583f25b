"""This module folds constants."""

from tensormill.errors import InputError
from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.graph import Graph, rebuilt
from tensormill.ir.value import EvaluationError, Value
from tensormill.store.arrays import raw_bytes
from tensormill.tensors import Array

_SMALL_BYTES = 4096
# A result up to this size is computed to see whether it holds one value, as many masks do.
_INSPECTED_BYTES = 1 << 20


def fold_constants(graph: Graph) -> Graph:
    """Replace ops on constants with their results, unless that would make the bundle grow.

    What stays, such as dequantized weights or a second view of a shared weight, is computed
    when the bundle is loaded.
    """
    known: dict[Value, Array] = {}

    def change(old: Value, operands: list[Value]) -> Value:
        value = rebuilt(old, operands)
        if isinstance(value, top.Input | top.Constant):
            return value
        if not value.is_constant:
            return value
        freed = sum(
            new.nbytes
            for was, new in dict(zip(old.operands, operands)).items()
            if isinstance(new, top.Constant) and graph.uses[was] == old.operands.count(was)
        )
        if value.nbytes <= max(freed, _SMALL_BYTES):
            return top.Constant(constant_array(value, known))
        if top.can_fail(value):
            constant_array(value, known)  # now, and not when the bundle is loaded
        if value.nbytes > _INSPECTED_BYTES or isinstance(value, top.ViewOp):
            return value
        if any(x.nbytes > _INSPECTED_BYTES for x in operands):
            return value
        array = known[value] = constant_array(value, known)
        first = array.ravel()[:1]
        if raw_bytes(array) == first.tobytes() * array.size:
            return top.broadcast(top.constant(first[0], array.dtype), value.shape)
        return value

    try:
        return graph.map(change)
    except EvaluationError as error:
        raise InputError(str(error), "that is so for any input: fix the model") from None
