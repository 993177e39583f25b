"""ONNX decoders, in the forms that their exporters write, get sessions and `generate`."""

import json
import platform
import subprocess
import zipfile

import numpy as np
import pytest
from onnx import numpy_helper

import tensormill
from foreign import c_program
from repositories import TEMPLATE, byte_tokenizer
from support import (
    assert_close,
    assert_like_onnxruntime,
    loaded,
    parsed,
    run_onnxruntime,
    saved,
    verdicts,
)
from tensormill import InputError

# It passes the 256 rows that a session first makes room for.
TOKENS = np.random.default_rng(0).integers(0, 258, 300)
INPUTS = "int64[b, n] input_ids, int64[b, t] attention_mask" + ", float[b, 2, p, 16] {}" * 2
PAST, PRESENT = ((f"{x}.0.key", f"{x}.0.value") for x in ("past_key_values", "present"))
PROJECTIONS = """
    x = Gather(table, input_ids)
    q = MatMul(x, wq)
    k = MatMul(x, wk)
    v = MatMul(x, wv)
"""
HEAD = "logits = MatMul(mixed, head)"


def attention(keys, values, key_out, value_out, mixed="mixed", mark="", causal="LessOrEqual"):
    """Two heads share each key, which is repeated for them as Optimum does."""
    text = """
        `split = Constant<value_ints = [0, 0, -1, 16]>()
        `two = Constant<value_ints = [2]>()
        `twice = Constant<value_ints = [1, 1, 2, 1, 1]>()
        `merged = Constant<value_ints = [0, 4, -1, 16]>()
        `joined = Constant<value_ints = [0, 0, 64]>()
        `zero = Constant<value_int = 0>()
        `one = Constant<value_int = 1>()
        `down = Constant<value_ints = [1]>()
        `middle = Constant<value_ints = [1, 2]>()
        `never = Constant<value_float = -1e9>()
    """
    for name, past, out in ("q", "", "`q"), ("k", keys, key_out), ("v", values, value_out):
        text += f"""
            `{name}1 = Reshape({name}, `split)
            `{name}2 = Transpose<perm = [0, 2, 1, 3]>(`{name}1)
            {out} = Concat<axis = 2>({f"{past}, " * bool(past)}`{name}2)
        """
    for name, out in ("k", key_out), ("v", value_out):
        text += f"""
            `{name}3 = Unsqueeze({out}, `two)
            `{name}4 = Expand(`{name}3, `twice)
            `{name} = Reshape(`{name}4, `merged)
        """
    text += f"""
        `kt = Transpose<perm = [0, 1, 3, 2]>(`k)
        `scores = MatMul(`q, `kt)
        `counts = Shape<start = 2>(`scores)
        `queries = Gather(`counts, `zero)
        `total = Gather(`counts, `one)
        `earlier = Sub(`total, `queries)
        `columns = Range(`zero, `total, `one)
        `own = Range(`earlier, `total, `one)
        `rows = Unsqueeze(`own, `down)
        `ordered = {causal}(`columns, `rows)
        `flags = Cast<to = 9>(attention_mask)
        `there = Unsqueeze(`flags, `middle)
        `allowed = And(`ordered, `there)
        `masked = Where(`allowed, `scores, `never)
        `weights = Softmax(`masked)
        `heads = MatMul(`weights, `v)
        `turned = Transpose<perm = [0, 2, 1, 3]>(`heads)
        {mixed} = Reshape(`turned, `joined)
    """
    return text.replace("`", f"{mark}_")


def with_weights(inputs, outputs, body):
    model = parsed(
        f"({inputs}) => (logits, {outputs}) {{{PROJECTIONS}{body}{HEAD}}}", "com.microsoft"
    )
    shapes = {"table": (258, 64), "wq": (64, 64), "wk": (64, 32), "wv": (64, 32), "head": (64, 258)}
    rng = np.random.default_rng(1)
    for name, shape in shapes.items():
        array = rng.standard_normal(shape, np.float32) * (1 if name == "table" else 0.1)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def quoted(*names):
    return [f'"{name}"' for name in names]


def plain(past=PAST, present=PRESENT, **settings):
    past, present = quoted(*past), quoted(*present)
    body = attention(*past, *present, **settings)
    return with_weights(INPUTS.format(*past), ", ".join(present), body)


def merged():
    past, present = quoted(*PAST), ", ".join(quoted(*PRESENT))
    later, first = (
        f"{mark}() => (m{mark}, k{mark}, v{mark})"
        f" {{{attention(*own, f'k{mark}', f'v{mark}', f'm{mark}', mark)}}}"
        for mark, own in (("later", past), ("first", ("", "")))
    )
    body = (
        f"mixed, {present} = If<then_branch = {later}, else_branch = {first}>(use_cache_branch)\n"
    )
    return with_weights(INPUTS.format(*past) + ", bool[1] use_cache_branch", present, body)


def built():
    """As ONNX Runtime's builder writes it."""
    past, present = quoted(*PAST), ", ".join(quoted(*PRESENT))
    body = f"""
        across = Constant<value_ints = [1]>()
        one = Constant<value_int = 1>()
        counts = ReduceSum(attention_mask, across)
        ends = Sub(counts, one)
        last = Cast<to = 6>(ends)
        shape = Shape(attention_mask)
        length = Gather(shape, one)
        total = Cast<to = 6>(length)
        mixed, {present} = com.microsoft.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2, scale = 1.0>(q, k, v, {", ".join(past)}, last, total)
    """
    return with_weights(INPUTS.format(*past), present, body)


FORMS = {
    "plain": plain,
    "with other names": lambda: plain(("k_in", "v_in"), ("k_out", "v_out")),
    "merged": merged,
    "built": built,
}


def prompt(tokens):
    empty = dict.fromkeys(PAST, np.zeros((len(tokens), 2, 0, 16), np.float32))
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), **empty}


@pytest.fixture(scope="module")
def expected():
    return run_onnxruntime(plain(), prompt(TOKENS[None]))["logits"][0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A repository whose ONNX file is in a folder of that name."""
    (root := tmp_path_factory.mktemp("repository")).joinpath("onnx").mkdir()
    saved(plain(), root / "onnx" / "model.onnx")
    byte_tokenizer(root, TEMPLATE)
    settings = json.dumps({"max_position_embeddings": 200, "eos_token_id": [1]})
    (root / "config.json").write_text(settings, "utf-8-sig")
    return root


@pytest.mark.parametrize("form", FORMS)
def test_a_session_gives_the_logits_of_the_whole_text(form, expected):
    build = tensormill.compile(FORMS[form]())
    assert verdicts(build) == ["passed"] * 3 and build.report["language"]["divergence"] < 1e-6
    session = loaded(build).session()
    found = [session.feed(piece, every_position=True) for piece in np.split(TOKENS, [5, 6, 255])]
    assert_close(np.concatenate(found), expected, 1e-4)
    for count in 10, 280:  # the second gives rows back, and then needs them again
        session.rewind(count)
        assert_close(session.feed(TOKENS[-count:][:3]), expected[2 - count], 1e-4)
        assert_close(session.feed(TOKENS[3 - count :]), expected[-1], 1e-4)


@pytest.mark.parametrize("form", ["plain", "built"])
def test_run_keeps_the_models_own_interface(form):
    """The sequences of the batch have different lengths."""
    source, inputs = FORMS[form](), prompt(TOKENS[:14].reshape(2, 7))
    inputs["attention_mask"][1, 4:] = 0
    model, first = loaded(tensormill.compile(source)), run_onnxruntime(source, inputs)
    mask = np.pad(inputs["attention_mask"], [(0, 0), (1, 0)], constant_values=1)
    step = {"input_ids": TOKENS[:2, None], "attention_mask": mask}
    step |= {past: first[present] for past, present in zip(PAST, PRESENT)}
    assert_close(model.run(inputs)["logits"][:, :4], first["logits"][:, :4], 1e-4)
    assert_like_onnxruntime(model.run(step), source, step, 1e-4)


def test_the_tokenizer_and_the_settings_come_from_beside_the_file(folder, tmp_path):
    (build := tensormill.compile(folder / "onnx" / "model.onnx")).save(
        bundle := tmp_path / "a.mill"
    )
    model, tokenizer = loaded(build), byte_tokenizer(tmp_path, TEMPLATE)
    ids = tokenizer.encode("<s>user: Hi\nassistant:")
    for _ in range(12):
        ids.append(run_onnxruntime(plain(), prompt(np.array([ids])))["logits"][0, -1].argmax())
    text = tokenizer.decode(ids[-12:], skip_special_tokens=True).rstrip("\N{REPLACEMENT CHARACTER}")
    assert text and "".join(model.generate("Hi", max_tokens=12)) == text
    assert model.session().context == 200
    settings = zipfile.ZipFile(bundle).extract("language.json", tmp_path)
    for given in folder, settings:
        again = loaded(tensormill.compile(plain(), generation=given))
        assert "".join(again.generate("Hi", max_tokens=12)) == text
    with pytest.raises(InputError, match="without a tokenizer"):
        loaded(tensormill.compile(plain())).generate("Hi")


def test_a_model_whose_steps_differ_from_its_prompts_gets_no_sessions():
    build = tensormill.compile(plain(causal="GreaterOrEqual"))
    assert "language" not in build.report
    assert any("a step does not give the logits" in note for note in build.report["notes"])
    with pytest.raises(InputError, match="not of a language model"):
        loaded(build).session()


def test_text_calibrates_and_judges_a_quantized_build(folder, tmp_path):
    def report(**data):
        return tensormill.compile(folder / "onnx" / "model.onnx", precision="w4", **data).report

    (text := tmp_path / "text.txt").write_text("aaab\r\n" * 500, "utf-16")
    without, calibrated = report(validation=text), report(calibration=text)
    assert calibrated["language"]["positions"] == without["language"]["positions"] == 8 * 128
    assert calibrated["language"]["divergence"] != without["language"]["divergence"]
    text.write_text("\n")
    with pytest.raises(InputError, match="has no text"):
        report(calibration=text)


C_SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

static tensormill_session *session;

static void feed(const int64_t *tokens, int64_t count, const int64_t *mask) {
  int64_t shape[] = {1, count}, total[] = {1, tensormill_session_length(session) + count};
  const void *inputs[] = {tokens, mask};
  const int64_t *shapes[] = {shape, total};
  tensormill_result logits = {0};
  if (tensormill_session_run(session, inputs, shapes, &logits))
    puts(tensormill_failure());
  else
    printf("%f\n", ((float *)logits.data)[(count - 1) * 258]);
  free(logits.data);
}

int main(void) {
  tensormill_model *model;
  if (tensormill_open("weights.bin", 1, &model)) return 1;
  if (tensormill_session_create(model, &session)) return 1;
  int64_t tokens[] = {TOKENS}, ones[] = {1, 1, 1, 1}, padded[] = {1, 1, 0, 0};
  feed(tokens, 3, ones);
  feed(tokens + 3, 1, padded);
  feed(tokens + 3, 1, ones);
  tensormill_session_destroy(session);
  tensormill_destroy(model);
}
"""


def test_a_session_runs_from_c_and_never_writes_over_its_rows(expected, tmp_path):
    tensormill.compile(built()).save(bundle := tmp_path / "model.mill")
    (source := tmp_path / "main.c").write_text(
        C_SOURCE.replace("TOKENS", str(TOKENS[:4].tolist())[1:-1])
    )
    program = c_program(bundle, platform.machine(), source)
    first, refusal, second = subprocess.check_output(
        [program], cwd=tmp_path, text=True
    ).splitlines()
    assert "new rows must go after all its old ones" in refusal
    assert np.allclose([float(first), float(second)], expected[2:4, 0], atol=1e-4)


def with_ranges(tokens, total):
    return {"input_ids": (1, tokens), "attention_mask": (1, total)}


def test_a_session_keeps_to_the_ranges_of_the_axes(expected):
    build = tensormill.compile(plain(), shapes=with_ranges(range(1, 33), range(1, 101)))
    session = loaded(build).session()
    assert session.context == 100
    assert_close(session.feed(TOKENS[:100]), expected[99], 1e-4)


def test_a_decoder_of_single_tokens_is_an_ordinary_model():
    report = tensormill.compile(plain(), shapes=with_ranges(1, range(1, 101))).report
    assert "language" not in report and any("only 1 token" in x for x in report["notes"])


def test_settings_beside_the_file_end_the_context_or_are_left_out(tmp_path):
    path, rope = saved(plain(), tmp_path / "model.onnx"), {"rope_scaling": {"type": "longrope"}}
    byte_tokenizer(tmp_path)
    lengths = {"max_position_embeddings": 300, "original_max_position_embeddings": 90}
    (config := tmp_path / "config.json").write_text(json.dumps(rope | lengths))
    assert loaded(tensormill.compile(path)).session().context == 90
    config.write_text("{")
    assert loaded(tensormill.compile(path)).session().feed([1]).shape == (258,)
    with pytest.raises(InputError, match="is not JSON"):
        tensormill.compile(path, generation=tmp_path)
    with pytest.raises(InputError, match=r"give its model's file: .*model\.onnx"):
        tensormill.compile(tmp_path)
