"""PyTorch modules, `.pt2` files and the `torch.compile` back end, against PyTorch itself."""

import dataclasses
import gc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import tensormill
from forking import cli
from support import assert_close, loaded, verdicts
from tensormill import api

ALL_FOUR = ["passed"] * 4


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def block(inputs, outputs, stride=1):
    norm = nn.BatchNorm2d(outputs)
    norm.running_mean.normal_(0, 0.1)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), norm, nn.SiLU())


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(50, 24), nn.Linear(64, 5)
        self.lstm = nn.LSTM(24, 32, 2, batch_first=True, bidirectional=True, dropout=0.5)

    def forward(self, ids):
        states, (last, _) = self.lstm(self.words(ids))
        return {"tags": self.head(states), "last": last}


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([block(3, 16), block(16, 32), block(32, 32)])
        self.up, self.merge = nn.ConvTranspose2d(32, 32, 2, 2), block(64, 16)
        self.last = nn.Sequential(block(32, 16), nn.Conv2d(16, 2, 1))

    def forward(self, image):
        a = self.down[0](image)
        b = self.down[1](functional.max_pool2d(a, 2))
        x = self.merge(torch.cat([b, self.up(self.down[2](functional.max_pool2d(b, 2)))], 1))
        return self.last(
            torch.cat([a, functional.interpolate(x, scale_factor=2, mode="bilinear")], 1)
        )


def suppress(boxes, scores):
    """As torchvision's `nms`, which exports to the same operator."""
    if torch.onnx.is_in_onnx_export():
        given = boxes[None], scores[None, None], torch.tensor([2**62]), torch.tensor([0.45])
        count = torch.nonzero(scores).shape[0]  # any size that the data decides
        return torch.onnx.ops.symbolic(
            "NonMaxSuppression", given, dtype=torch.int64, shape=(count, 3)
        )[:, 2]
    kept, left = [], scores.argsort(descending=True, stable=True)
    while len(left):
        kept.append(best := left[0])
        sides = torch.minimum(boxes[left, 2:], boxes[best, 2:]) - torch.maximum(
            boxes[left, :2], boxes[best, :2]
        )
        shared, areas = sides.clamp(min=0).prod(1), (boxes[:, 2:] - boxes[:, :2]).prod(1)
        left = left[shared / (areas[left] + areas[best] - shared) <= 0.45]
    return torch.tensor(kept, dtype=torch.int64)


class Detector(nn.Module):
    """In YOLO's manner: two scales, boxes from a grid, a threshold, and suppression by class."""

    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(block(3, 16, 2), block(16, 32, 2), block(32, 32, 2))
        self.coarse, self.heads = (
            block(32, 32, 2),
            nn.ModuleList(nn.Conv2d(n, 7, 1) for n in (64, 32)),
        )
        for conv in self.modules():
            if isinstance(conv, nn.Conv2d):
                nn.init.kaiming_normal_(conv.weight)

    def forward(self, image):
        coarse = self.coarse(fine := self.fine(image))
        levels = torch.cat([fine, functional.interpolate(coarse, scale_factor=2)], 1), coarse
        rows = []
        for head, level, stride in zip(self.heads, levels, (8, 16)):
            x = head(level)[0].permute(1, 2, 0).sigmoid()
            grid = torch.stack(torch.meshgrid(*map(torch.arange, x.shape[:2]), indexing="ij"), 2)
            centre, size = (x[..., :2] + grid) * stride, x[..., 2:4] * 4 * stride
            rows.append(torch.cat([centre - size, centre + size, x[..., 4:]], 2).flatten(0, 1))
        found = torch.cat(rows)
        scores, classes = found[:, 4:].max(1)
        sure = scores > 0.7
        boxes, scores, classes = found[sure, :4], scores[sure], classes[sure].float()
        apart = boxes + classes[:, None] * 1000
        best = suppress(apart, scores)[:20]
        return torch.cat([boxes[best], scores[best, None], classes[best, None]], 1)


def assert_matches(model, module, *inputs, **named):
    with torch.no_grad():
        expected = module.eval()(*inputs, **named)
    expected = expected if isinstance(expected, dict) else {"output": expected}
    given = dict(zip((info.name for info in model.inputs), inputs)) | named
    found = model.run({name: x.numpy() for name, x in given.items()})
    assert list(found) == list(expected)
    for name, x in expected.items():
        assert_close(found[name], x.numpy(), 2e-4, name)


def test_an_lstm_in_training_mode_compiles_for_inference_and_stays_as_it_was():
    module = Tagger()
    build = tensormill.compile(module, example_inputs=torch.randint(50, (2, 9)))
    assert verdicts(build) == ALL_FOUR and module.training and module.lstm.training
    assert_matches(loaded(build), module, ids=torch.randint(50, (2, 9)))


@pytest.mark.thorough
def test_a_unet_for_several_shapes():
    module, shapes = UNet(), [(2, 3, 16, 24), (1, 3, 32, 32)]
    build = tensormill.compile(
        module, example_inputs={"image": torch.randn(shapes[1])}, shapes={"image": shapes}
    )
    assert verdicts(build) == ALL_FOUR
    for shape in shapes:
        assert_matches(loaded(build), module, torch.randn(shape))


@pytest.mark.thorough
def test_a_detector_with_its_post_processing():
    module = Detector()
    build = tensormill.compile(module, example_inputs=torch.randn(1, 3, 64, 64))
    assert verdicts(build) == ALL_FOUR
    model, counts = loaded(build), set()
    for scale in 0, 0.5, 1, 3:
        assert_matches(model, module, image := torch.randn(1, 3, 64, 64) * scale)
        counts.add(len(model.run({"image": image.numpy()})["output"]))
    assert len(counts) > 2


def test_an_output_that_is_random_is_not_compared_with_pytorchs():
    class Noisy(nn.Module):
        def forward(self, x):
            return x + torch.rand(3)

    build = tensormill.compile(Noisy(), example_inputs=torch.ones(3))
    assert sorted(verdicts(build)) == ["not-made", "passed", "passed", "passed"]


@pytest.mark.thorough
def test_a_pt2_file_by_the_command(tmp_path):
    module, path = UNet().eval(), tmp_path / "unet.pt2"
    free = {"image": {0: torch.export.Dim("batch")}}
    torch.export.save(
        torch.export.export(module, (torch.randn(2, 3, 8, 8),), dynamic_shapes=free), path
    )
    done = cli("compile", path, "-o", tmp_path / "m.mill", "--shape", "image=2x3x8x8,3x3x8x8")
    assert done.stdout.count("passed") == 4, done.stderr
    assert_matches(tensormill.load(tmp_path / "m.mill"), module, torch.randn(3, 3, 8, 8))
    model = loaded(tensormill.compile(path))
    for batch in 1, 5:
        assert_matches(model, module, torch.randn(batch, 3, 8, 8))
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(tensormill.InputError, match="cannot be read as an exported program"):
        tensormill.compile(path)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        return self.function(self, x)


@pytest.mark.parametrize(
    ("function", "options", "error", "words"),
    [
        (
            lambda _, x: x + torch.compiler.is_exporting(),
            {},
            tensormill.MismatchError,
            "its framework",
        ),
        (lambda m, x: x + m.calls.add_(1), {}, tensormill.UnsupportedError, "changes its 'calls'"),
        (lambda _, x: x if x.sum() > 0 else -x, {}, tensormill.UnsupportedError, "cannot export"),
        (lambda _, x: x @ x[:2], {}, tensormill.InputError, "fails on its example inputs"),
        (lambda _, x: -x, {"example_inputs": None}, tensormill.InputError, "example_inputs"),
        (lambda _, x: -x, {"shapes": {"y": (3,)}}, tensormill.InputError, "its inputs are 'x'"),
        (
            lambda _, x: -x if len(x) == 6 else x * 2,
            {"shapes": {"x": [(3,), (6,)]}},
            tensormill.MismatchError,
            "with x=6, ",
        ),
        (
            lambda _, x: -x if x.shape[0] > 4 else x * 2,
            {"shapes": {"x": [(3,), (5,)]}},
            tensormill.UnsupportedError,
            "another path",
        ),
    ],
)
def test_what_would_not_match_pytorch_is_refused(function, options, error, words):
    module = Calling(function)
    with pytest.raises(error, match=words):
        tensormill.compile(module, **{"example_inputs": torch.ones(3)} | options)
    assert module.calls == 0


def test_the_back_end_follows_new_shapes_and_changed_weights():
    first, second = (
        nn.Sequential(block(3, 8), nn.Flatten(2), nn.Linear(16, 3)).eval() for _ in range(2)
    )
    compiled = [torch.compile(module, backend="tensormill") for module in (first, second)]

    def assert_follows(batch):
        x = torch.randn(batch, 3, 4, 4)
        with torch.no_grad():
            for ours, module in zip(compiled, (first, second)):
                assert_close(ours(x).numpy(), module(x).numpy(), 2e-4)

    assert_follows(2)
    assert_follows(3)
    first[2].weight.data[1, 7] += 5
    second.load_state_dict(first.state_dict())
    assert_follows(3)
    with pytest.raises(tensormill.UnsupportedError, match="inference only"):
        compiled[0](torch.randn(3, 3, 4, 4)).sum().backward()


def test_the_back_end_builds_one_binary_for_dynamic_shapes(monkeypatch):
    builds, compile_once = [], api.compile
    monkeypatch.setattr(api, "compile", lambda *a, **k: builds.append(a) or compile_once(*a, **k))
    module = nn.Sequential(nn.Linear(16, 8), nn.GELU(), nn.Softmax(1), nn.Flatten(0, 1)).eval()
    compiled = torch.compile(module, backend="tensormill", dynamic=True)
    with torch.no_grad():
        for x in torch.randn(2, 5, 16), torch.randn(7, 3, 16), torch.randn(3, 70, 16):
            assert_close(compiled(x).numpy(), module(x).numpy(), 2e-4)
    assert len(builds) == 1


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.thorough
def test_the_back_end_takes_a_transformer_on_its_fast_path_with_dynamic_floats(norm_first):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=norm_first)
    module = nn.Sequential(layer, nn.LayerNorm(16), nn.LeakyReLU(0.1)).eval()

    def forward(x, padding, scale):
        return module[1:](layer(x, src_key_padding_mask=padding)) * scale

    fast = torch.compile(forward, backend="tensormill", dynamic=True)
    with torch.no_grad():
        for batch, length, scale in (2, 5, 0.5), (3, 9, 1.5):
            given = torch.randn(batch, length, 16), (torch.arange(length) > 2).repeat(batch, 1)
            torch.testing.assert_close(fast(*given, scale), forward(*given, scale))


class Padding(nn.Module):
    def forward(self, x):
        if x.shape[0] % 4:
            x = nn.functional.pad(x, (0, 4 - x.shape[0] % 4))
        return x.mean()


@pytest.mark.parametrize("example", [16, 17])
def test_a_range_is_refused_if_a_remainder_decides_the_path(example):
    with pytest.raises(tensormill.UnsupportedError, match="takes another path"):
        tensormill.compile(
            Padding(), example_inputs=torch.ones(example), shapes={"x": (range(4, 65),)}
        )


@pytest.mark.parametrize(
    "dim", [torch.export.Dim.AUTO, 4 * torch.export.Dim("k")], ids=["auto", "4k"]
)
def test_a_run_checks_what_an_exported_program_assumed(dim):
    program = torch.export.export(Padding(), (torch.ones(16),), dynamic_shapes=({0: dim},))
    model = loaded(tensormill.compile(program))
    assert_matches(model, Padding(), torch.randn(20))
    with pytest.raises(tensormill.InputError, match=r"% 4.*axis 0 of input 'x'\) is 21"):
        model.run({"x": np.ones(21, np.float32)})


def test_a_module_takes_ranges_unless_its_path_depends_on_them():
    class Choosy(nn.Module):
        def forward(self, x):
            return x.softmax(1) if x.shape[1] > 6 else x * x.shape[0]

    options = {"example_inputs": torch.randn(2, 9)}
    build = tensormill.compile(Choosy(), shapes={"x": (range(1, 9), range(7, 99))}, **options)
    assert_matches(loaded(build), Choosy(), torch.randn(1, 50))
    with pytest.raises(tensormill.UnsupportedError, match="another path"):
        tensormill.compile(Choosy(), shapes={"x": (2, range(1, 99))}, **options)


def test_the_back_end_runs_each_side_of_a_graph_break_and_refuses_training():
    def function(x):
        y = x.sin()
        return y * 2 if y.sum() > 0 else y.exp()

    compiled = torch.compile(function, backend="tensormill", options={"threads": 1})
    for x in torch.ones(4), -torch.ones(4):
        np.testing.assert_allclose(compiled(x), function(x), rtol=1e-5)
    with pytest.raises(tensormill.UnsupportedError, match=r"model\.eval"):
        torch.compile(block(3, 4), backend="tensormill")(torch.randn(2, 3, 4, 4))


def test_the_back_end_keeps_views_and_strides_under_inference_mode():
    compiled = torch.compile(
        lambda x: (x[1:].view(2, 3), (x * 2).t()), backend="tensormill", mode="reduce-overhead"
    )
    with torch.inference_mode():
        view, turned = compiled(x := torch.randn(5, 2)[1:])
        assert turned.stride() == (1, 2) and turned.equal((x * 2).t())
        assert view.equal(x[1:].view(2, 3)) and view.data_ptr() == x[1:].data_ptr()


def test_the_back_end_sees_a_change_through_numpy_unless_it_is_told_to_freeze():
    layer, x = nn.Linear(64, 64).eval(), torch.ones(1, 64)
    watching = torch.compile(layer, backend="tensormill")
    frozen = torch.compile(lambda x: layer(x), backend="tensormill", options={"freeze": True})
    with torch.no_grad():
        before = watching(x), frozen(x)
        layer.weight.detach().numpy()[17, 3] += 5
        assert_close(watching(x).numpy(), layer(x).numpy())
        assert frozen(x).equal(before[1])


def test_a_frozen_module_is_not_taken_for_one_that_had_its_memory_before():
    memory, x = np.empty((8, 8), np.float32), torch.ones(1, 8)
    run = torch.compile(lambda layer: layer(x), backend="tensormill", options={"freeze": True})
    for value in 1.5, 2.5:
        memory[:], layer = value, nn.Linear(8, 8, bias=False)
        layer.weight = nn.Parameter(torch.from_numpy(memory))
        with torch.no_grad():
            assert run(layer)[0, 0] == 8 * value
        del layer
        gc.collect()


@pytest.mark.parametrize("learns", [False, True])
def test_results_of_the_back_end_share_memory_as_in_eager_mode(learns):
    def function(x):
        y = x * 2
        return y, y[1], y[0].expand(2, 3), x[1:]

    given = torch.ones(4, 6, requires_grad=learns)[:, ::2]
    whole, row, repeated, view = torch.compile(function, backend="tensormill")(given)
    whole.detach().add_(1)
    assert (row.tolist(), repeated.tolist()) == ([3] * 3, [[3] * 3] * 2)
    assert view.data_ptr() == given[1:].data_ptr() and view.stride() == given.stride()


def test_a_result_of_the_back_end_may_grow_with_the_data():
    compiled = torch.compile(lambda x: torch.nonzero(x > 0), backend="tensormill", fullgraph=True)
    for x in torch.eye(3), torch.ones(3, 3):
        assert compiled(x).equal(torch.nonzero(x > 0))


def test_the_module_runs_without_tf32_which_is_then_put_back():
    def note(_, x):
        seen.append(torch.backends.cudnn.conv.fp32_precision)
        return -x

    seen, before = [], torch.backends.cudnn.conv.fp32_precision
    tensormill.compile(Calling(note), example_inputs=torch.ones(3), verify=False)
    assert (before, seen[0], torch.backends.cudnn.conv.fp32_precision) == ("tf32", "ieee", "tf32")


@dataclasses.dataclass
class Pair:
    left: torch.Tensor
    right: torch.Tensor


def test_tensors_in_objects_are_never_taken_for_constants():
    module = Calling(lambda _, x: Pair(x.left + x.right, x.left))
    build = tensormill.compile(module, example_inputs=Pair(torch.ones(2), torch.ones(2)))
    left, right = np.float32([[1, 2], [3, 5]])
    found = loaded(build).run({"x.left": left, "x.right": right})
    assert {name: x.tolist() for name, x in found.items()} == {"left": [4, 7], "right": [1, 2]}
    with pytest.raises(tensormill.UnsupportedError, match="'x' is a SimpleNamespace that holds"):
        tensormill.compile(module, example_inputs=SimpleNamespace(left=[torch.ones(2)]))


@pytest.mark.parametrize("as_mask", [torch.Tensor.bool, torch.Tensor.log])
def test_a_query_that_sees_no_key_gives_zeros(as_mask):
    class Attending(nn.Module):
        def forward(self, x, mask):
            return functional.scaled_dot_product_attention(x, x, x, mask)

    x, seen = torch.randn(1, 2, 3, 4), torch.ones(3, 3).tril()
    build = tensormill.compile(Attending(), example_inputs=(x, as_mask(seen)))
    seen[:, 0] = 0
    assert_matches(loaded(build), Attending(), x, as_mask(seen))


def test_a_padded_transformer_from_an_example_of_one():
    module = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 1)
    example = {"src": torch.randn(1, 5, 16), "src_key_padding_mask": torch.arange(5)[None] > 2}
    shapes = {"src": [(1, 5, 16), (3, 5, 16)], "src_key_padding_mask": [(1, 5), (3, 5)]}
    assert verdicts(tensormill.compile(module, example_inputs=example, shapes=shapes)) == ALL_FOUR
