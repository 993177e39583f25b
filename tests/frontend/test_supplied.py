"""A user supplies an operator as an ONNX function."""

import numpy as np
import onnx
import pytest

import tensormill
from forking import cli
from support import f32, loaded, parsed, saved, verdicts

MODEL = parsed("(float[3] x) => (y) { t = ours.Snake<alpha = 2.0>(x) y = ours.Snake(t) }", "ours")
TEXT = """# A comment, with é.
<domain: "ours", opset_import: ["" : 18]>
Snake<alpha: float = 1.0>(x) => (y) {
    a = Constant<value_float: float = @alpha>()
    t = Mul(a, x) s = Sin(t) q = Mul(s, s) r = Div(q, a) y = Add(x, r)
}
"""
X = f32([-1, 0.5, 2])
ONCE = X + np.sin(2 * X) ** 2 / 2


def test_the_refusal_says_how_and_the_function_then_compiles(tmp_path):
    model = saved(MODEL, tmp_path / "m.onnx")
    refused = cli("check", model)
    assert (refused.returncode, "--functions" in refused.stdout) == (2, True)
    (tmp_path / "snake.onnxtxt").write_text(TEXT)
    for command in ["check"], ["compile", "-o", tmp_path / "m.mill"]:
        done = cli(*command, model, "--functions", tmp_path / "snake.onnxtxt")
        assert done.returncode == 0, done.stderr
    found = tensormill.load(tmp_path / "m.mill").run({"x": X})["y"]
    np.testing.assert_allclose(found, ONCE + np.sin(ONCE) ** 2, rtol=1e-5)


@pytest.mark.parametrize("form", ["proto", "list", "model", "function", "utf-16", "crlf"])
def test_each_form_gives_the_same_model(form, tmp_path):
    function = onnx.parser.parse_function(TEXT)
    contents = {
        "model": onnx.ModelProto(functions=[function]).SerializeToString(),
        "function": function.SerializeToString(),
        "utf-16": TEXT.encode("utf-16"),
        "crlf": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    }
    (tmp_path / "file").write_bytes(contents.get(form, b""))
    given = {"proto": function, "list": [function]}.get(form, tmp_path / "file")
    build = tensormill.compile(MODEL, functions=given)
    assert verdicts(build) == ["not-made", "passed", "passed"]
    np.testing.assert_allclose(
        loaded(build).run({"x": X})["y"], ONCE + np.sin(ONCE) ** 2, rtol=1e-5
    )


def test_a_function_passes_only_against_something_other_than_itself():
    options = {"functions": onnx.parser.parse_function(TEXT), "inputs": {"x": X}}
    alone = tensormill.compile(MODEL, **options).report["comparisons"][0]
    assert (alone["verdict"], "only with itself" in alone["detail"]) == ("not-made", True)
    right = {"y": ONCE + np.sin(ONCE) ** 2}
    assert verdicts(tensormill.compile(MODEL, **options, expected=right)) == ["passed"] * 4
    with pytest.raises(tensormill.MismatchError):
        tensormill.compile(MODEL, **options, expected={"y": ONCE})


def test_a_wrong_stand_in_for_an_operator_that_onnxruntime_knows_is_caught():
    model = parsed("(float[2, 2] x) => (y) { y = com.microsoft.Inverse(x) }", "com.microsoft")
    wrong = '<domain: "com.microsoft", opset_import: ["" : 18]> Inverse(x) => (y) { y = Neg(x) }'
    with pytest.raises(tensormill.MismatchError):
        tensormill.compile(model, functions=onnx.parser.parse_function(wrong))


@pytest.mark.parametrize(
    "content", [b"", b"\xff\x00", TEXT[:-9].encode(), MODEL.SerializeToString()]
)
def test_a_file_with_no_function_is_refused(content, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(tensormill.InputError, match="the file of functions"):
        tensormill.compile(MODEL, functions=tmp_path / "file")
