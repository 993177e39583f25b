"""This module keeps weights packed that arrive in blocks, or else unpacks them."""

from tensormill.ir import top
from tensormill.ir.decompose import one_step
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.tensors import I64
from tensormill_optimizer.rewriting import Uses, rules


def _whole(value: Value) -> top.BlockRows | None:
    """Return the op that unpacks a whole matrix, if the value is that, less any padding."""
    if isinstance(value, top.Slice) and (value.axis, value.start, value.step) == (1, 0, 1):
        value = value.x
    if isinstance(value, top.BlockRows) and isinstance(rows := value.indices, top.Constant):
        return value if rows.array.tolist() == [*range(value.matrix_shape[0])] else None
    return None


def product_with_blocks(value: Value, uses: Uses) -> Value | None:
    if not isinstance(value, top.Matmul) or value.is_constant:
        return None
    right = value.y
    while isinstance(right, top.Reshape) and right.shape[-2:] == right.x.shape[-2:]:
        right = right.x
    if not (
        isinstance(right, top.Transpose) and right.perm == (1, 0) and (whole := _whole(right.x))
    ):
        return None
    x = top.pad_axis(value.x, -1, 0, whole.shape[1] - right.shape[0])
    return top.reshape(top.BlockMatmul(*whole.blocks, x), value.shape)


def rows_of_blocks(value: Value, uses: Uses) -> Value | None:
    if not isinstance(value, top.Gather) or value.axis or value.is_constant:
        return None
    if not (whole := _whole(value.x)):
        return None
    rows = top.BlockRows(*whole.blocks, top.WrapIndex(top.cast(value.indices, I64), whole.shape[0]))
    return top.narrow(rows, rows.rank - 1, 0, value.shape[-1])


def unpacked_matrix(value: Value, uses: Uses) -> Value | None:
    return one_step(value) if isinstance(value, top.BlockRows) and value.is_constant else None


unpack_blocks = rules(unpacked_matrix)


def recognize_blocks(graph: Graph) -> Graph:
    """Read packed weights in place. For any other use, they are unpacked when the bundle loads."""
    return unpack_blocks(rules(product_with_blocks, rows_of_blocks)(graph))
