"""This module converts the attention operators of optimized transformers.

Heads are batch x head x position x size.
"""

import math

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.value import Value, require
from tensormill.tensors import I64
from tensormill_frontend.formulas import split_into, swap_last
from tensormill_frontend.microsoft.declaring import declares
from tensormill_frontend.microsoft.layers import Maybe, dynamic_product, plus
from tensormill_frontend.node import Node
from tensormill_frontend.refusing import unless

_COMMON = {"num_heads": int, "scale": 0.0, "mask_filter_value": -10000.0, "unidirectional": 0}


def _split(x: Value, heads: int) -> Value:
    require(x.rank == 3 and x.shape[2] % heads == 0, f"{x.type} does not hold {heads} heads")
    return top.move_axis(top.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 1, 2)


def _joined(x: Value) -> Value:
    batch, heads, length, size = x.shape
    return top.reshape(top.move_axis(x, 1, 2), (batch, length, heads * size))


def _scores(node: Node, query: Value, key: Value) -> Value:
    return top.Matmul(query, swap_last(key)) * (node["scale"] or 1 / math.sqrt(query.shape[-1]))


def _allowed(mask: Value, batch: int, keys: int) -> Value:
    """Return the keys that a mask allows.

    It may hold lengths, ends and then starts, or flags for each key or each pair.
    """
    if mask.rank == 1:
        unless(mask.size in (batch, 2 * batch), "this form of mask")
        ends = top.reshape(top.cast(mask, I64), (mask.size // batch, batch, 1, 1, 1))
        before_end = top.iota(keys) < top.pick(ends, 0, 0)
        return (
            before_end
            if mask.size == batch
            else before_end & (top.iota(keys) >= top.pick(ends, 0, 1))
        )
    unless(mask.rank <= 3, "a mask of rank 4")
    queries = mask.shape[1] if mask.rank == 3 else 1
    return top.reshape(mask, (mask.shape[0], 1, queries, mask.shape[-1])) > 0


def _attend(node: Node, query: Value, key: Value, value: Value, mask: Maybe, bias: Maybe) -> Value:
    scores, (batch, _, queries, _), keys = _scores(node, query, key), query.shape, key.shape[2]
    penalty, filtered = bias, node["mask_filter_value"]
    if mask is not None:
        penalty = plus(top.where(_allowed(mask, batch, keys), query.lift(0), filtered), penalty)
    if node["unidirectional"] and queries > 1:
        is_past = top.iota(keys, 1, 2) <= top.iota(queries, 0, 2) + (keys - queries)
        penalty = top.where(is_past, penalty or query.lift(0), -np.inf)
    return _joined(top.Matmul(top.Softmax(plus(scores, penalty)), value))


def _self_attention(
    node: Node, packed: Value, mask: Maybe, past: Maybe, bias: Maybe
) -> tuple[Value, Value | None]:
    widths = node["qkv_hidden_sizes"] or [packed.shape[-1] // 3] * 3
    query, key, value = (_split(x, node["num_heads"]) for x in split_into(packed, 2, widths))
    if past is not None:
        key, value = (top.concat([top.pick(past, 0, i), x], 2) for i, x in enumerate((key, value)))
    present = top.stack([key, value], 0) if node.wants(1) else None
    return _attend(node, query, key, value, mask, bias), present


@declares(
    "Attention",
    outputs=2,
    qkv_hidden_sizes=list,
    past_present_share_buffer=0,
    do_rotary=0,
    **_COMMON,
)
def attention(
    node: Node,
    x: Value,
    weights: Value,
    bias: Maybe = None,
    mask: Maybe = None,
    past: Maybe = None,
    attention_bias: Maybe = None,
    past_length: Maybe = None,
) -> tuple[Maybe, ...]:
    unless(past_length is None, "a past that shares its buffer")
    return _self_attention(node, plus(top.Matmul(x, weights), bias), mask, past, attention_bias)


@declares("QAttention", outputs=2, past_present_share_buffer=0, do_rotary=0, **_COMMON)
def quantized_attention(
    node: Node,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Maybe = None,
    x_zero: Maybe = None,
    weight_zero: Maybe = None,
    past: Maybe = None,
) -> tuple[Maybe, ...]:
    packed = dynamic_product(node, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(node, packed, mask, past, None)


@declares("MultiHeadAttention", outputs=4, **_COMMON)
def multi_head_attention(
    node: Node,
    query: Value,
    key: Maybe = None,
    value: Maybe = None,
    bias: Maybe = None,
    mask: Maybe = None,
    attention_bias: Maybe = None,
    past_key: Maybe = None,
    past_value: Maybe = None,
    past_length: Maybe = None,
    cache_indirection: Maybe = None,
) -> tuple[Value, ...]:
    unless(past_length is None and cache_indirection is None, "a past that shares its buffer")
    unless(key and value and query.rank == 3, "packed queries, keys and values")
    assert key and value
    heads, width = node["num_heads"], query.shape[2]
    biases: list[Maybe] = [None] * 3
    if bias is not None:
        biases = [*split_into(bias, 0, [width, width, bias.size - 2 * width])]
    # Keys and values that come split into heads have had their bias.
    query, key, value = (
        x if x.rank == 4 else _split(plus(x, b), heads) for x, b in zip((query, key, value), biases)
    )
    # ONNX Runtime's results follow no clear rule in these two cases.
    is_square = query.shape[2] in (1, key.shape[2])
    unless(is_square or not node["unidirectional"], "a causal mask on more or fewer new keys")
    unless(node.wants(1) or not past_key, "a past with no present")
    if past_key and past_value:
        key, value = top.concat([past_key, key], 2), top.concat([past_value, value], 2)
    return _attend(node, query, key, value, mask, attention_bias), key, value


def _rotated(
    x: Value, positions: Value, cos: Value, sin: Value, interleaved: bool, size: int
) -> Value:
    """Turn the first `size` elements of each head in pairs. Positions are batch x length."""
    half, outer = size // 2, x.shape[:3]
    at = top.reshape(top.cast(positions, I64), (positions.shape[0], 1, positions.shape[1]))
    cos, sin = (top.Gather(top.narrow(table, 1, 0, half), at, 0) for table in (cos, sin))
    pairs = top.reshape(
        top.narrow(x, 3, 0, size), (*outer, *((half, 2) if interleaved else (2, half)))
    )
    axis = 4 if interleaved else 3
    a, b = top.pick(pairs, axis, 0), top.pick(pairs, axis, 1)
    turned = top.reshape(top.stack([a * cos - b * sin, b * cos + a * sin], axis), (*outer, size))
    return top.concat([turned, top.narrow(x, 3, size, x.shape[3] - size)], 3)


@declares(
    "RotaryEmbedding",
    interleaved=0,
    num_heads=0,
    rotary_embedding_dim=0,
    scale=1.0,
    is_packed_batching=0,
)
def rotary_embedding(node: Node, x: Value, positions: Value, cos: Value, sin: Value) -> Value:
    count, part = node["num_heads"], node["rotary_embedding_dim"]
    heads = x if x.rank == 4 else _split(x, count or x.shape[2] // (2 * cos.shape[1]))
    if positions.rank < 2:  # it is the first position alone
        positions = top.reshape(positions, ()) + top.iota(heads.shape[2], 1, 2)
    turned = _rotated(heads, positions, cos, sin, node["interleaved"], part or heads.shape[3])
    return turned if x.rank == 4 else _joined(turned)


@declares(
    "GroupQueryAttention",
    outputs=3,
    num_heads=int,
    kv_num_heads=int,
    scale=0.0,
    softcap=0.0,
    smooth_softmax=-1,
    local_window_size=-1,
    do_rotary=0,
    rotary_interleaved=0,
)
def group_query_attention(
    node: Node,
    query: Value,
    key: Maybe = None,
    value: Maybe = None,
    past_key: Maybe = None,
    past_value: Maybe = None,
    last_positions: Maybe = None,
    total: Maybe = None,
    cos: Maybe = None,
    sin: Maybe = None,
    positions: Maybe = None,
    attention_bias: Maybe = None,
    sinks: Maybe = None,
) -> tuple[Value, ...]:
    """Convert grouped-query attention.

    Each sequence's new keys go after its own past, which may be shorter than the buffer.
    """
    require(last_positions and total, "its lengths are missing")
    assert last_positions and total
    unless(node["smooth_softmax"] != 1 and not (sinks or attention_bias), "a sink or a bias")
    heads, shared = node["num_heads"], node["kv_num_heads"]
    if key is None or value is None:
        query, key, value = split_into(
            _split(query, heads + 2 * shared), 1, [heads, shared, shared]
        )
    else:
        query, key, value = _split(query, heads), _split(key, shared), _split(value, shared)
    (batch, _, queries, size), length = query.shape, node.integer(total, "total length")
    rows = past_key.shape[2] if past_key else 0
    what = last_positions, length, queries, rows
    if sizes.is_open(length, queries, rows):
        fault = "its total length is not from that of the new keys to that of all of them"
        slack = sizes.smaller(length - queries, rows + queries - length)
        last_positions = top.Require(last_positions, slack, fault)
    ends = top.reshape(top.cast(last_positions, I64), (batch, 1)) + 1
    is_later = 1 - sizes.indicator(sizes.same(length, queries))  # than the prompt
    first = (ends - queries) * is_later
    at = top.iota(queries, 1, 2) + first
    if node["do_rotary"]:
        require(cos and sin, "its tables of angles are missing")
        assert cos and sin
        turns = at
        if positions:  # in a prompt, only the first of them counts
            offset = top.pick(top.reshape(positions, (positions.size,)), 0, 0)
            is_step = top.full((), is_later, I64) > 0
            turns = top.where(is_step, top.cast(positions, I64), at + offset)
        how = turns, cos, sin, node["rotary_interleaved"], 2 * cos.shape[1]
        query, key = _rotated(query, *how), _rotated(key, *how)
    # The rows that no sequence writes to stay as they are, so that a session can leave them.
    capacity, kept = sizes.larger(length, rows), 0
    if sizes.is_open(rows):
        if what not in (known := node.contents.shared):
            earliest = top.reshape(top.reduce(first, [0], "min"), ())
            known[what] = node.contents.measure(top.minimum(earliest, rows), 0, rows)
        kept = known[what]
    slots, start = top.iota(capacity - kept, 2, 4) + kept, top.reshape(first, (batch, 1, 1, 1))

    def appended(past: Maybe, new: Value) -> Value:
        old = new.lift(0)
        if past:
            old = top.pad_axis(top.narrow(past, 2, kept, rows - kept), 2, 0, capacity - rows)
        index = top.iota(batch, 0, 4) * shared + top.iota(shared, 1, 4)
        index = index * queries + top.clip(slots - start, 0, queries - 1)
        moved = top.Gather(
            top.reshape(new, (new.size // size, size)), top.reshape(index, index.shape[:3]), 0
        )
        rest = top.where(slots < start, old, top.where(slots < start + queries, moved, 0))
        return top.Concat(top.narrow(past, 2, 0, kept), rest, 2) if past and kept != 0 else rest

    key, value = appended(past_key, key), appended(past_value, value)
    grouped = top.reshape(query, (batch, shared, heads // shared, queries, size))
    keys, values = (top.reshape(x, (batch, shared, 1, capacity, size)) for x in (key, value))
    scores = _scores(node, grouped, keys)
    if cap := node["softcap"]:
        scores = top.Tanh(scores / cap) * cap
    behind = top.reshape(at, (batch, 1, 1, queries, 1)) - top.iota(capacity)
    allowed = (behind >= 0) & (top.iota(capacity) < top.reshape(ends, (batch, 1, 1, 1, 1)))
    unless(node["local_window_size"], "a window of 0")
    if node["local_window_size"] > 0:
        allowed = allowed & (behind < node["local_window_size"])
    weights = top.Softmax(scores + top.where(allowed, scores.lift(0), -np.inf))
    return _joined(top.reshape(top.Matmul(weights, values), query.shape)), key, value
