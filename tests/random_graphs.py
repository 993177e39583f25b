"""Seeded random models with awkward sizes, mixed layouts and shared results."""

import math

import numpy as np
import onnx.parser
from hypothesis import assume
from hypothesis import strategies as st
from onnx import TensorProto

from support import Net, f32, i64

SIZES = (1, 2, 3, 5, 7, 8, 9, 13, 16, 17, 24, 33)
MAX_ELEMENTS = 60_000


class Grower:
    """Each `add_` method puts a node or a few on top of `x`. ONNX Runtime vetoes invalid ones."""

    def __init__(self, seed, choose=None):
        """`choose(n)` decides the structure, with a number below `n`. The seed gives the data."""
        self.net = Net(opset=22, seed=seed)
        self.rng, self.op = self.net.rng, self.net.op
        self.choose = choose or (lambda count: int(self.rng.integers(count)))
        self.pool = [self.net.random(*self.shape(self.pick(2, 3, 4, 4, 4, 5)))]

    def pick(self, *choices):
        return choices[self.choose(len(choices))]

    def between(self, low, high, count=None):
        if count is None:
            return low + self.choose(high - low + 1)
        return [self.between(low, high) for _ in range(count)]

    def shape(self, rank):
        shape = [self.pick(1, 1, 2, 3)]
        while len(shape) < rank:
            shape.append(self.pick(*(n for n in SIZES if n * math.prod(shape) < MAX_ELEMENTS / 4)))
        return shape

    def axis(self, x):
        return self.between(0, len(x.shape) - 1)

    def operand(self, *shape, scale=1.0):
        array = self.net.normal(*shape, scale=scale)
        return self.net.input(array) if self.rng.random() < 0.25 else array

    def partner(self, x):
        """An earlier result of the same shape, or something new that broadcasts to it."""
        twins = [other for other in self.pool if other.shape == x.shape]
        if self.rng.random() < 0.5:
            return self.pick(*twins)
        shape = [self.pick(1, size) for size in x.shape]
        return self.operand(*shape[self.between(0, len(shape)) :])

    def window(self, x, dilate=True):
        rank = len(x.shape) - 2
        size = self.pick([3] * rank, [1] * rank, self.between(1, 4, rank))
        plain = self.rng.random() < 0.5
        return {
            "kernel_shape": size,
            "strides": self.between(1, 1 if plain else 3, rank),
            "dilations": self.between(1, 2 if dilate and not plain else 1, rank),
            "pads": [self.between(0, n - 1) for n in size * 2],
        }

    def add_unary(self, x):
        kinds = "Relu Tanh Sigmoid Erf Abs Neg Softplus HardSwish LeakyRelu Elu Mish Atan Identity"
        return self.op(self.pick(*kinds.split()), x)

    def add_binary(self, x):
        operands = self.pick(lambda pair: pair, reversed)([x, self.partner(x)])
        return self.op(self.pick("Add", "Add", "Sub", "Mul", "Max", "Min"), *operands)

    def add_where(self, x):
        mask = self.rng.random([self.pick(1, size) for size in x.shape]) < 0.5
        return self.op("Where", self.pick(lambda m: m, self.net.input)(mask), x, self.partner(x))

    def add_conv(self, x):
        channels, window = x.shape[1], self.window(x)
        groups = self.pick(1, 1, *(g for g in (2, 3, channels) if channels % g == 0))
        outputs = groups * (self.pick(*SIZES, 32, 48) if groups == 1 else self.pick(1, 1, 2, 9))
        shape = (outputs, channels // groups, *window["kernel_shape"])
        weight = self.operand(*shape, scale=math.prod(shape[1:]) ** -0.5)
        return self.op(
            "Conv", x, weight, self.pick(None, self.net.normal(outputs)), group=groups, **window
        )

    def add_conv_transpose(self, x):
        channels, window = x.shape[1], self.window(x)
        groups = self.pick(1, *(g for g in (2, channels) if channels % g == 0))
        weight = self.operand(channels, self.pick(1, 3, 8), *window["kernel_shape"], scale=0.3)
        extra = [self.between(0, stride - 1) for stride in window["strides"]]
        return self.op("ConvTranspose", x, weight, group=groups, output_padding=extra, **window)

    def add_pool(self, x):
        window = self.window(x, dilate=False) | {"ceil_mode": self.pick(0, 1)}
        if any(size < extent for size, extent in zip(x.shape[2:], window["kernel_shape"])):
            return x
        if self.rng.random() < 0.5:
            return self.op("MaxPool", x, **window)
        return self.op("AveragePool", x, count_include_pad=self.pick(0, 1), **window)

    def add_batch_norm(self, x):
        scale, shift, mean, root = self.net.normal(4, x.shape[1])
        return self.op("BatchNormalization", x, scale, shift, mean, root * root + f32(0.5))

    def add_matmul(self, x):
        batch = [self.pick(1, size) for size in x.shape[:-2]] * self.pick(0, 1)
        depth = x.shape[-1]
        return self.op(
            "MatMul", x, self.operand(*batch, depth, self.pick(*SIZES, 70), scale=depth**-0.5)
        )

    def add_attention(self, x):
        *batch, queries, depth = x.shape
        keys = self.pick(*SIZES)
        scores = self.op("MatMul", x, self.operand(*batch, depth, keys))
        scores = self.op("Div", scores, f32(depth**0.5))
        if self.rng.random() < 0.4:
            scores = self.op("Where", self.rng.random((queries, keys)) < 0.8, scores, f32(-30))
        if self.rng.random() < 0.5:
            scores = self.op("Add", scores, self.partner_of_shape(scores))
        return self.op(
            "MatMul", self.op("Softmax", scores), self.operand(*batch, keys, self.pick(*SIZES))
        )

    def partner_of_shape(self, x):
        return self.operand(*(self.pick(1, size) for size in x.shape))

    def add_softmax(self, x):
        return self.op(self.pick("Softmax", "LogSoftmax"), x, axis=self.axis(x))

    def add_layer_norm(self, x):
        axis = self.axis(x)
        scale, shift = self.net.normal(2, *x.shape[axis:])
        return self.op("LayerNormalization", x, scale, shift, axis=axis, epsilon=0.1)

    def add_reduce(self, x):
        axes = i64(sorted({self.axis(x), self.axis(x)}))
        kind = self.pick("ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2")
        return self.op(kind, x, axes, keepdims=self.pick(1, 1, 0))

    def add_cumulative_sum(self, x):
        flags = {"reverse": self.pick(0, 1), "exclusive": self.pick(0, 1)}
        return self.op("CumSum", x, i64(self.axis(x)), **flags)

    def add_top_k(self, x):
        axis = self.axis(x)
        k = i64([self.between(1, x.shape[axis])])
        values, indices = self.op("TopK", x, k, axis=axis, largest=self.pick(0, 1), outputs=2)
        self.net.tensors.remove(indices)  # rounding may swap near ties
        return values

    def add_transpose(self, x):
        return self.op("Transpose", x, perm=self.rng.permutation(len(x.shape)).tolist())

    def add_reshape(self, x):
        shape, axis = list(x.shape), self.axis(x)
        if self.rng.random() < 0.5:
            shape[axis : axis + 2] = [-1]
        else:
            shape[axis : axis + 1] = [
                self.pick(*(n for n in range(1, 9) if shape[axis] % n == 0)),
                -1,
            ]
        return self.op("Reshape", x, i64(shape))

    def add_slice(self, x):
        axis, step = self.axis(x), self.pick(1, 1, 2, -1, -3)
        ends = sorted(self.between(-1, x.shape[axis] + 1, 2), reverse=step < 0)
        return self.op("Slice", x, *i64([ends[:1], ends[1:], [axis], [step]]))

    def add_concat(self, x):
        axis = self.axis(x)
        fitting = [
            other
            for other in self.pool
            if len(other.shape) == len(x.shape)
            and not np.delete(np.subtract(other.shape, x.shape), axis).any()
        ]
        others = [self.pick(*fitting, self.net.normal(*x.shape)) for _ in range(self.pick(1, 2))]
        return self.op("Concat", others[0], x, *others[1:], axis=axis)

    def add_pad(self, x):
        mode = self.pick("constant", "constant", "edge", "reflect")
        pads = [self.pick(0, 0, self.between(0, min(size - 1, 2))) for size in x.shape * 2]
        return self.op("Pad", x, i64(pads), self.pick(None, f32(0), self.operand()), mode=mode)

    def add_expand(self, x):
        return self.op("Expand", x, i64([self.pick(2, 5) if n == 1 else 1 for n in x.shape]))

    def add_gather(self, x):
        axis = self.axis(x)
        shape = self.pick((), (1,), (11,), (2, 3))
        indices = i64(self.rng.integers(-x.shape[axis], x.shape[axis], shape))
        return self.op("Gather", x, self.pick(lambda i: i, self.net.input)(indices), axis=axis)

    def add_scatter(self, x):
        axis = self.axis(x)
        indices = self.net.input(i64(self.rng.integers(x.shape[axis], size=x.shape)))
        return self.op(
            "ScatterElements", x, indices, x, axis=axis, reduction=self.pick("add", "max")
        )

    def add_resize(self, x):
        if len(x.shape) != 4:
            return x
        scales = f32([1, 1, *(self.pick(0.5, 1.5, 2, 3) for _ in range(2))])
        transform = self.pick("half_pixel", "asymmetric", "align_corners")
        mode = self.pick("nearest", "linear", "cubic")
        return self.op(
            "Resize", x, None, scales, mode=mode, coordinate_transformation_mode=transform
        )

    def add_integers(self, x):
        """Sums of small integers are exact, so a narrow type must wrap round the same way."""
        dtype = self.pick(np.int8, np.uint8, np.int16, np.int32, np.int64, np.uint32, np.uint64)
        a, b = (
            self.net.input(self.rng.integers(1, 120, s).astype(dtype))
            for s in (x.shape, x.shape[-1:])
        )
        kind = self.pick("Add", "Sub", "Mul", "Div", "Mod", "BitwiseXor", "Max")
        small = self.op("BitwiseAnd", self.op(kind, a, b), np.array(7, dtype))
        return self.op("Mul", x, self.op("Cast", small, to=TensorProto.FLOAT))

    def add_double(self, x):
        wide = self.op("Cast", x, to=TensorProto.DOUBLE)
        return self.op("Cast", self.op(self.pick("Add", "Mul"), wide, wide), to=TensorProto.FLOAT)

    def add_einsum(self, x):
        labels = "abcde"[: len(x.shape)]
        other = [label for label in labels if self.pick(0, 1)]
        kept = [label for label in labels + "z" if self.pick(0, 1, 1)]
        weight = self.operand(
            *(x.shape[labels.index(n)] for n in other), self.pick(1, 3, 8), scale=0.2
        )
        result = "".join(self.rng.permutation(kept))
        return self.op("Einsum", x, weight, equation=f"{labels},{''.join(other)}z->{result}")

    def add_grid_sample(self, x):
        how = {
            "mode": self.pick("bilinear", "bicubic", "nearest"),
            "align_corners": self.pick(0, 1),
        }
        padding = self.pick("zeros", "border", "reflection")
        grid = self.operand(x.shape[0], self.pick(1, 5), self.pick(3, 17), 2)
        return self.op("GridSample", x, grid, padding_mode=padding, **how)

    def add_roi_align(self, x):
        corners = f32(self.rng.uniform(-0.2, 1.1, (3, 2, 2)) * x.shape[:1:-1])
        rois, images = np.sort(corners, 1).reshape(3, 4), i64(self.between(0, x.shape[0] - 1, 3))
        sizes = {"output_height": self.pick(1, 3), "output_width": self.pick(2, 5)}
        return self.op(
            "RoiAlign", x, self.net.input(rois), images, sampling_ratio=self.pick(0, 2), **sizes
        )

    def add_loop(self, x):
        """The data decides the trip count, and the state may grow."""
        change = self.pick("y = Add(t, x)", f"y = Concat<axis={self.axis(x)}>(t, x)")
        body = onnx.parser.parse_graph(
            f"body (int64 i, bool going, float[] x) => (bool goes, float[] y, float[] row) {{"
            f" goes = Identity(going) t = Tanh(x) {change} row = ReduceMax<keepdims=0>(t) }}"
        )
        count = self.net.input(i64(self.between(1, 2)))
        limited = self.op("Min", count, i64(2))
        return self.op("Loop", limited, np.array(True), x, body=body, outputs=2)[0]

    def add_recurrent(self, x):
        (kind, gates), hidden = self.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), self.pick(3, 17)
        direction = self.pick("forward", "reverse", "bidirectional")
        shapes = [
            (1 + (direction == "bidirectional"), gates * hidden, n) for n in (x.shape[2], hidden)
        ]
        weights = (self.net.normal(*shape, scale=0.2) for shape in shapes)
        return self.op(kind, x, *weights, hidden_size=hidden, direction=direction)

    def add_filtered(self, x):
        """Through a tensor whose length the data decides, and back to a fixed shape."""
        axis = self.axis(x)
        keep = self.rng.random(x.shape[axis]) < 0.6
        some = self.op("Compress", x, self.net.input(keep), axis=axis)
        some = self.op("Concat", self.op("Tanh", some), self.pick(some, x), axis=axis)
        some = self.op(
            "Slice", some, *i64([[self.pick(0, 1, -2)], [99], [axis], [self.pick(1, 2)]])
        )
        # ONNX leaves the mean of nothing undefined.
        kind = self.pick("ReduceSum", "ReduceMax", "ReduceL2", *["ReduceMean"][: some.array.size])
        self.op("Neg", some)  # an output of that length
        return self.op("Add", x, self.op(kind, some, i64([axis])))

    def is_usable(self):
        return True

    def grow(self, steps):
        moves = sorted(name for name in dir(self) if name.startswith("add_"))
        moves += ["add_conv", "add_binary", "add_unary", "add_transpose"] * 2
        net = self.net
        for _ in range(5 * steps):
            if not steps:
                break
            x = self.pool[-1] if self.rng.random() < 0.7 else self.pick(*self.pool)
            counts = len(net.nodes), len(net.tensors)
            try:
                y = getattr(self, self.pick(*moves))(x)
                usable = 0 < y.array.size <= MAX_ELEMENTS and 1 <= len(y.shape) <= 5
                usable = usable and 1e-2 < np.abs(y.array).max() < 100 and self.is_usable()
            except Exception:  # whatever ONNX Runtime or NumPy says to a node that does not fit
                usable = False
            if usable:
                self.pool.append(y)
                steps -= 1
            else:
                del net.nodes[counts[0] :], net.tensors[counts[1] :]
        return net


def random_net(seed, steps=14):
    return Grower(seed).grow(steps)


@st.composite
def nets(draw):
    """Hypothesis makes the choices, so that it can shrink a graph that fails."""
    rng = draw(st.randoms(use_true_random=False))
    net = Grower(draw(st.integers(0, 2**32)), rng.randrange).grow(draw(st.integers(1, 14)))
    assume(net.nodes)
    return net
