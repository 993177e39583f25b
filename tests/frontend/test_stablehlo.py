"""StableHLO as JAX writes it, against XLA."""

import io
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

import tensormill
from importing import ops_of
from support import f32, loaded, verdicts
from tensormill.errors import InputError, UnsupportedError
from tensormill.ir import top

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def exported(function, *arrays, axes="", **options):
    """`axes` names the first axes of the first array."""
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
    if axes:
        named = jax.export.symbolic_shape(axes)
        specs[0] = jax.ShapeDtypeStruct((*named, *arrays[0].shape[len(named) :]), arrays[0].dtype)
    return jax.export.export(jax.jit(function), **options)(*specs)


def text(function, *arrays):
    return jax.jit(function).lower(*arrays).as_text().encode()


def test_each_form_compiles_to_the_same_function(importer, tmp_path):
    def function(x, unused, more):
        return {"sum": x + more["bias"], "pair": (x[0], x.max())}

    x, bias = normal(3, 4), normal(4)
    arguments = x, x, {"bias": bias}
    artifact = jax.export.export(jax.jit(function), platforms=["cuda", "cpu"])(*arguments)
    build = tensormill.compile(artifact)
    assert verdicts(build) == ["passed"] * 3
    results = loaded(build).run({"input_0": x, "input_1": x, "bias": bias})
    assert [*results] == ["output_0", "output_1", "sum"]
    np.testing.assert_array_equal(results["sum"], x + bias)

    lowered = jax.jit(function).lower(*arguments)
    lowered.compiler_ir().operation.write_bytecode(bytecode := io.BytesIO())
    portable = jax.export.export(jax.jit(lambda x, y: function(x, 0, {"bias": y})))(x, bias)
    as_saved = lowered.as_text(debug_info=True).replace("\n", "\r\n").encode("utf-16")
    for form in as_saved, bytecode.getvalue(), portable.mlir_module_serialized:
        assert [*importer.check(form, (x, bias)).outputs] == [*results]


def test_elementwise_ops_at_their_edges(importer):
    def floats(x, y):
        results = [lax.atan2(x, y), lax.rem(x, y), lax.cbrt(x), lax.round(x), lax.nextafter(x, y)]
        results += [x.astype(kind) for kind in (jnp.int32, jnp.uint8, jnp.int8, bool)]
        results += [lax.reduce_precision(x, 5, 10), lax.bitcast_convert_type(x, jnp.uint8)]
        return [*results, lax.is_finite(x), jnp.sign(x), x.astype(jnp.bfloat16).astype(float)]

    def integers(i, j):
        results = [lax.div(i, j), lax.rem(i, j), lax.population_count(i), lax.clz(i), i ** (j & 7)]
        results += [lax.shift_right_logical(i, j), i >> j, i << j, (i > 0) + (j > 0)]
        return [*results, lax.bitcast_convert_type(i.astype(jnp.int16).reshape(-1, 2), jnp.int32)]

    edges = f32([0, -0.0, 0.5, -1.5, 2.5, 300, -7e4, 3e9, np.inf, -np.inf, np.nan, 1e-9])
    pairs = [x.ravel() for x in np.meshgrid(edges, edges)]
    importer.check(text(floats, *pairs), pairs, target="cpu")
    pairs = [x.ravel() for x in np.meshgrid(*[np.int32([0, 1, -1, 7, -40, 33, -(2**31), 9])] * 2)]
    importer.check(text(integers, *pairs), pairs, target="cpu")


def test_special_functions_and_random_numbers(importer):
    def function(x, seed):
        key = jax.random.key(seed)
        drawn = jax.random.normal(key, (5,)), jax.random.categorical(key, x)
        inside = special.erfinv(jnp.tanh(x)), special.gammaln(x), special.digamma(jnp.abs(x) + 2)
        return *drawn, *inside, jnp.log(special.erfc(4 * x)), special.i1e(9 * x)

    arrays = np.linspace(-2.1, 2.2, 30, dtype=np.float32), np.array(7, np.uint32)
    importer.check(text(function, *arrays), arrays, tolerance=1e-4)


def test_indexing_inside_and_outside_the_tensor(importer):
    def function(x, i):
        results = [x[i], x[:, i, 1:3], x[i, :, i], jnp.take(x, i, 2, mode="fill", fill_value=9)]
        results += [jax.vmap(lambda row, at: lax.dynamic_slice(row, (at, 1), (2, 2)))(x, i)]
        results += [lax.dynamic_update_slice(x, -x[:2, :1], (i[0], i[1], 0)), x.at[i[:2]].set(1)]
        results += [x.at[:, i, 1:].add(x[:, :4, :3]), x.at[i, i].max(0.5), x.at[i].apply(jnp.sin)]
        results += [jax.vmap(lambda row, at: row.at[at].mul(3))(x, i), (x > 0).at[i].min(False)]
        return [*results, lax.pad(x, 2.0, [(1, -1, 2), (-2, 0, 0), (0, 1, 1)])]

    x, places = normal(4, 5, 4), np.int32([[0, 3, 3, 1], [7, -1, -9, 2]])
    importer.check(text(function, x, places[0]), *((x, i) for i in places), target="cpu")


def test_reductions_windows_and_sorting(importer):
    def function(x):
        ties, pool = jnp.round(x), ((1, 3, 2), (1, 2, 1), "SAME")
        results = [jnp.argmax(ties, 1), jnp.argmin(ties, 0), jnp.argmin(x > 0), (x > 1).any(2)]
        clean = jnp.nan_to_num(x)
        results += [lax.reduce(clean, -jnp.inf, jnp.logaddexp, (0, 2)), lax.cummax(clean, 1)]
        results += [lax.cumsum(clean, 2, reverse=True), lax.cumlogsumexp(clean, 1)]
        results += [lax.reduce_window(clean, jnp.inf, lax.min, *pool)]
        results += [lax.reduce_window(clean, 0.0, lax.add, *pool, (1, 1, 1), (1, 2, 1))]
        results += [jax.grad(lambda y: lax.reduce_window(y, -jnp.inf, lax.max, *pool).sum())(clean)]
        results += [jnp.sort(x, 1), jnp.argsort(ties, 0, descending=True), *lax.top_k(clean, 2)]
        return [*results, *lax.sort((ties, clean > 0, clean), 1, num_keys=2)]

    x = normal(3, 7, 4)
    x[1, 2:4, 1] = np.nan
    graph = importer.check(text(function, x), (x,), target="cpu")
    assert {"top_k", "pool", "scan"} <= {*ops_of(graph)}


def test_products_and_convolutions_in_any_layout(importer):
    taps, square = normal(3, 2, 2, 6), np.triu(normal(4, 4)) + 3 * np.eye(4, dtype=np.float32)

    def function(x):
        def convolved(x, taps, strides=(1, 1), pads=((1, 2), (-1, 0)), **more):
            layout = "NHWC", "HWIO", "CWNH"
            return lax.conv_general_dilated(
                x, taps, strides, pads, dimension_numbers=layout, **more
            )

        results = [convolved(x, taps, (2, 1), rhs_dilation=(1, 2), feature_group_count=2)]
        results += [
            convolved(x, taps, s, lhs_dilation=(2, 3), feature_group_count=2)
            for s in ((1, 1), (2, 1))
        ]
        results += [convolved(x[..., :2], taps, batch_group_count=2)]
        results += [jnp.einsum("abcd,aecd->bea", x, x), jnp.einsum("ed,abcd", square, x)]
        small = (4 * x).astype(jnp.int8)
        results += [jnp.dot(small, small[0, 0].T, preferred_element_type=jnp.int32)]
        return [*results, jax.scipy.linalg.solve_triangular(square, x[0, 0, :4], trans=1)]

    x = normal(2, 5, 6, 4)
    importer.check(exported(function, x, platforms=["tpu"]), (x,))


def test_the_optimizer_finds_the_layers_of_a_scanned_transformer(importer):
    weights, gain = normal(3, 4, 16, 16) / 4, normal(16)

    def block(x, w):
        mean = x.mean(-1)
        spread = lax.rsqrt(jnp.maximum(0, (x * x).mean(-1) - mean * mean)[..., None] + 1e-6)
        y = (x - mean[..., None]) * (spread * gain)
        q, k, v = ((y @ w[n]).reshape(*y.shape[:2], 2, 8) for n in range(3))
        scores = jnp.where(
            jnp.tri(x.shape[1], dtype=bool), jnp.einsum("bqhd,bkhd->bhqk", q / 3, k), -1e30
        )
        mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape)
        return x + jax.nn.gelu(jax.nn.gelu(mixed @ w[3], approximate=False)), None

    model = exported(
        lambda x: lax.scan(block, x, weights)[0], normal(1, 1, 16), axes="batch, length"
    )
    graph = importer.check(model, (normal(2, 5, 16),), (normal(1, 9, 16),), tolerance=1e-4)
    assert [str(size) for size in graph.inputs[0].shape] == ["batch", "length", "16"]
    for op in "layer_norm", "attention", "gelu", "gelu_tanh":
        assert ops_of(graph).count(op) == 3, op
    assert all(x.y.is_constant for x in graph.values if isinstance(x, top.Matmul))


@pytest.mark.parametrize(("heads", "is_causal"), [(4, False), (2, True)])
def test_jaxs_own_attention_is_one_op(importer, heads, is_causal):
    arrays = normal(2, 6, 4, 8), normal(2, 6, heads, 8), normal(2, 6, heads, 8)
    attend = partial(jax.nn.dot_product_attention, is_causal=is_causal)
    assert "attention" in ops_of(importer.check(exported(attend, *arrays), arrays))


def test_a_scan_over_an_open_axis_stacks_its_rows_without_copies(importer):
    weight = normal(4, 4)

    def function(x):
        def step(state, row):
            state = lax.cond(row[0] > 0, lambda: jnp.tanh(state @ weight + row), lambda: state / 2)
            return state, state * 2

        return [lax.scan(step, jnp.ones(4), x, reverse=way) for way in (False, True)]

    model = exported(function, normal(1, 4), axes="steps")
    graph = importer.check(model, (normal(1, 4),), (normal(7, 4),), target="cpu")
    loops = {x.body: x for x in graph.values if isinstance(x, top.While) and len(x.body) == 1}
    assert [(str(x.limit), len(x.rows)) for x in loops.values()] == [("steps", 1)] * 2


def test_loops_and_branches_that_the_data_decides(importer):
    def function(x, n):
        halved = lax.while_loop(lambda s: s[1].max() > 0.1, lambda s: (s[0] + 1, s[1] / 2), (0, x))
        summed = lax.fori_loop(2, n, lambda i, y: y.at[i % 3].add(y[0] + i), x)
        shifted = lax.fori_loop(0, 3, lambda i, y: y.at[i].set(y[2 - i] + 1), x)
        return halved, summed, shifted, lax.switch(n, [jnp.sin, jnp.cos, jnp.exp], x)

    x = f32([3, -1, 0.5])
    samples = [(x * n, np.array(n, np.int32)) for n in (-1, 0, 1, 6)]
    importer.check(text(function, *samples[0]), *samples, target="cpu")


def test_inside_a_loop_regions_are_known_and_the_counter_wraps(importer):
    def function(x, ids):
        hashed = lax.fori_loop(0, 5, lambda i, c: c + x[(i * 1103515245 + 12345) % 3], x[0])
        looked_up = lax.scan(lambda c, k: (c + x[k], c), x[0], ids)
        return hashed, looked_up, *(lax.map(f, x.T) for f in (jax.nn.softmax, jnp.sort, jnp.argmax))

    ids = np.int32([2, 0, 1, 1])
    graph = importer.check(exported(function, normal(3, 4), ids, axes="n"), (normal(5, 4), ids))
    assert "softmax" in ops_of(graph)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_rounded_where_that_shows(importer, dtype):
    weight = jnp.asarray(normal(12, 12), dtype)

    def function(x):
        counted = lax.fori_loop(0, 300, lambda i, c: c + 1, dtype(2040))
        limits = jnp.array([1.5, -jnp.inf, 3e-5] * 4, dtype)
        close = jnp.maximum(x @ weight, limits).astype(jnp.float32)
        return close, counted.astype(jnp.int32), jnp.isinf(x * x * 60000)

    x = normal(2, 12).astype(dtype)
    importer.check(text(function, x), (x,), tolerance=2e-2)


def test_an_assertion_on_symbolic_sizes_fails_the_run():
    model = exported(lambda x: x.reshape(-1, 2).sum(1), normal(2), axes="2*half")
    run = loaded(tensormill.compile(model)).run
    np.testing.assert_array_equal(run({"input_0": f32([1, 2, 3, 4])})["output_0"], [3, 7])
    with pytest.raises(InputError, match=r"half|reshape"):
        run({"input_0": f32([1, 2, 3])})


MODULE = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{\n{}\nreturn %y : tensor<2xf32> }}"
CALL = "(%x) : (tensor<2xf32>) -> tensor<2xf32>"


def test_a_composite_is_its_decomposition(importer):
    inner = MODULE.format("%y = stablehlo.sine %x : tensor<2xf32>").replace(
        "@main", "private @wave"
    )
    outer = MODULE.format(
        f'%y = stablehlo.composite "my.op" %x {{decomposition = @wave}} {CALL[4:]}'
    )
    assert ops_of(importer.check(f"{outer}\n{inner}".encode(), (f32([1, 2]),))) == ["sin"]


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        (f"%y = stablehlo.custom_call @mine{CALL}", UnsupportedError, "custom call 'mine'"),
        (
            "%y = arith.addf %x, %x : tensor<2xf32>",
            UnsupportedError,
            "arith.addf.*only the dialects",
        ),
        (f"%y = func.call @main{CALL}", UnsupportedError, "calls itself"),
        ("%y = stablehlo.add %x, %z : tensor<2xf32>", InputError, "line 2.*undeclared"),
        (
            "%y = stablehlo.constant dense_resource<__elided__> : tensor<2xf32>",
            InputError,
            "left out",
        ),
        (
            "%c = stablehlo.complex %x, %x : tensor<2xcomplex<f32>>\n"
            "%y = stablehlo.abs %c : (tensor<2xcomplex<f32>>) -> tensor<2xf32>",
            UnsupportedError,
            "complex",
        ),
    ],
    ids=["custom call", "dialect", "recursion", "syntax", "elided", "complex"],
)
def test_what_is_refused_is_named(importer, body, error, words):
    with pytest.raises(error, match=words):
        importer(MODULE.format(body).encode())


def test_a_module_may_be_given_as_text_and_hlo_is_named():
    lowered = jax.jit(jnp.tanh).lower(np.ones(3, np.float32))
    assert verdicts(tensormill.compile(lowered.as_text())) == ["passed"] * 3
    with pytest.raises(tensormill.InputError, match="is XLA's HLO text"):
        tensormill.compile(lowered.as_text("hlo"))
