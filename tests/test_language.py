"""Language models: from a repository to sessions and text."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import tensormill
from repositories import CONTEXT, logits_of, repository
from support import assert_close, fresh_cli, loaded, thorough, verdicts
from tensormill import InputError
from tensormill.inputs.conversion import as_onnx
from tensormill.runtime.generating import Sampling, Writer
from tensormill.v1.bundle_pb2 import Language

TOKENS = np.random.default_rng(0).integers(0, 258, CONTEXT)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Its builds share one export, which takes longer than a build does."""
    folder = tmp_path_factory.mktemp("llama")
    source, tokenizer = repository(folder, num_key_value_heads=2, tie_word_embeddings=True)
    with as_onnx(folder, None, options := {}) as exported:
        compile = partial(tensormill.compile, exported, **options)
        (build := compile()).save(bundle := folder / "chat.mill")
        model = tensormill.load(bundle, threads=2)
        yield SimpleNamespace(**locals())


def in_pieces(model):
    session = model.session()
    pieces = np.split(TOKENS, [1, 3, 8, 270, 271])
    return np.concatenate([session.feed(piece, every_position=True) for piece in pieces])


def test_a_session_gives_the_logits_of_the_whole_text_however_it_is_cut(llama):
    assert verdicts(llama.build) == ["passed"] * 4
    assert_close(in_pieces(llama.model), logits_of(llama.source, TOKENS), 1e-4)


@pytest.mark.parametrize(
    ("kind", "settings"),
    thorough(
        ("GPT2LMHeadModel", {}),
        ("Qwen3ForCausalLM", {"num_key_value_heads": 3, "head_dim": 24}),
        ("MistralForCausalLM", {"num_key_value_heads": 1, "sliding_window": 20}),
    ),
)
def test_other_architectures(kind, settings, tmp_path):
    source, _ = repository(tmp_path, kind, **settings)
    assert_close(in_pieces(loaded(tensormill.compile(tmp_path))), logits_of(source, TOKENS), 1e-4)


@pytest.mark.thorough
def test_the_context_ends_where_the_rotations_would_change(tmp_path):
    factors = {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8, "rope_theta": 1e4}
    rope = {"rope_type": "longrope", "original_max_position_embeddings": 270, **factors}
    source, _ = repository(tmp_path, num_key_value_heads=2, rope_parameters=rope)
    session = loaded(tensormill.compile(tmp_path, verify=False)).session()
    assert session.context == 270
    assert_close(session.feed(TOKENS[:270]), logits_of(source, TOKENS[:270])[-1], 1e-4)


def test_a_session_rewinds_and_outlasts_its_errors(llama):
    session, expected = llama.model.session(), logits_of(llama.source, TOKENS)
    session.feed([*TOKENS[:10], 5, 6])
    session.rewind(2)
    for tokens, words in (
        (TOKENS, f"10 tokens and {CONTEXT} more would pass the context of {CONTEXT}"),
        ([*TOKENS[:280], 258], "out of range"),
        ([], "at least one"),
        ([-1], "none below 0"),
        ("text", "not a list of token numbers"),
    ):
        with pytest.raises(InputError, match=words):
            session.feed(tokens)
    with pytest.raises(InputError, match="0 to 10"):
        session.rewind(11)
    assert_close(session.feed(TOKENS[10:]), expected[-1], 1e-4)
    assert len(session) == CONTEXT


def test_the_binary_itself_refuses_to_pass_the_context(llama):
    past = {x.name: np.zeros((2, CONTEXT - 1, 16), x.dtype) for x in llama.model.inputs[2:]}
    with pytest.raises(InputError, match=f"<= {CONTEXT}"):
        llama.model.run({"tokens": TOKENS[:2], "positions": TOKENS[:1], **past})


def test_sessions_run_side_by_side(llama):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(in_pieces, [llama.model] * 8)
    assert all(np.array_equal(first, x) for x in others)


def test_greedy_text_is_that_of_transformers_and_needs_no_pytorch(llama):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "¿Qué?"}]
    prompt = llama.tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    ids = llama.source.generate(**prompt, max_new_tokens=40, do_sample=False)[0]
    expected = llama.tokenizer.decode(ids[prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    found = "".join(llama.model.generate(messages, max_tokens=40))
    assert found and found == expected.rstrip("\N{REPLACEMENT CHARACTER}")
    done = fresh_cli(
        *("generate", llama.bundle, "¿Qué?", "--system", "Be brief.", "--max-tokens", "40"),
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
    )
    assert done.stdout.split() == found.split()
    assert "tokenizers" in done.stderr and "torch" not in done.stderr


def test_a_seed_repeats_the_draws_and_the_context_ends_the_text(llama):
    def text(seed, prompt="a"):
        return "".join(llama.model.generate(prompt, temperature=2, top_p=0.9, seed=seed))

    assert text(1) == text(1) != text(2)
    with pytest.raises(InputError, match=f"over the context of {CONTEXT}"):
        text(1, "a" * CONTEXT)
    with pytest.raises(InputError, match="temperature is -1"):
        llama.model.generate("a", temperature=-1)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ((1, 0, 1, 1), [0.1, 0.4, 0.2, 0.3]),
        ((1, 2, 1, 1), [0, 4 / 7, 0, 3 / 7]),
        ((1, 0, 0.8, 1), [0, 4 / 9, 2 / 9, 3 / 9]),
        ((0.5, 0, 1, 1), np.array([1, 16, 4, 9]) / 30),
        ((0, 0, 1, 2), [0, 0, 0, 1]),
    ],
)
def test_the_draws_follow_the_settings(settings, expected):
    sampling = Sampling(*settings, np.random.default_rng(0))
    drawn = [sampling.pick(np.log([0.1, 0.4, 0.2, 0.3]), [1]) for _ in range(3000)]
    assert np.abs(np.bincount(drawn, minlength=4) / 3000 - expected).max() < 0.03


def test_a_template_runs_in_a_sandbox_and_a_message_stays_text(llama):
    def tokens(template, prompt):
        tokenizer = llama.tokenizer.backend_tokenizer.to_str()
        return Writer(Language(tokenizer=tokenizer, chat_template=template)).tokens(prompt)

    assert llama.tokenizer.decode(tokens("{{ messages[0].content }}", "{{ 1 }}")) == "{{ 1 }}"
    marked = "{% if tools is not none %}x{% endif %}{%- generation %}a{% endgeneration -%} b"
    assert llama.tokenizer.decode(tokens(marked, "")) == "ab"
    with pytest.raises(InputError, match="unsafe"):
        tokens("{{ messages.__class__.__mro__ }}", "a")


def test_w4_is_reported_and_gated(llama, tmp_path):
    build = llama.compile(precision="w4", max_divergence=0.2)
    found = build.report["language"]
    assert verdicts(build) == ["passed"] * 4 and 1e-4 < found["divergence"] < 0.2
    assert (found["cache_bytes_per_token"], found["context"]) == (2 * 2 * 2 * 16 * 4, CONTEXT)
    build.save_report(tmp_path / "report.html")
    assert "KL divergence from float" in (tmp_path / "report.html").read_text()
    with pytest.raises(tensormill.AccuracyError, match=r"max_divergence is 0\.0001"):
        llama.compile(precision="w4", max_divergence=1e-4)


@pytest.mark.thorough
def test_a_w4_build_that_is_plainly_broken_fails_with_no_gate(tmp_path):
    source, _ = repository(tmp_path, num_key_value_heads=2)
    source.lm_head.weight.data *= 200  # so that it is sure of each token
    source.save_pretrained(tmp_path)
    with pytest.raises(tensormill.AccuracyError, match="plainly broken"):
        tensormill.compile(tmp_path, precision="w4")


@pytest.mark.thorough
def test_an_encoder_compiles_from_its_folder(tmp_path):
    source, _ = repository(tmp_path, "BertForSequenceClassification", pad_token_id=None)
    model, ids = loaded(tensormill.compile(tmp_path)), TOKENS[:60].reshape(3, 20)
    found = model.run({"input_ids": ids, "attention_mask": np.ones_like(ids)})["logits"]
    assert_close(found, source(torch.as_tensor(ids)).logits.detach().numpy(), 1e-4)
    with pytest.raises(InputError, match="not of a language model"):
        model.session()


def test_a_repositorys_own_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="an architecture that transformers has"):
        tensormill.compile(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_an_image_classifier_compiles_from_its_folder(tmp_path):
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], image_size=32
    )
    (source := transformers.ResNetForImageClassification(config).eval()).save_pretrained(tmp_path)
    images = torch.randn(3, 3, 32, 32)
    found = loaded(tensormill.compile(tmp_path)).run({"pixel_values": images.numpy()})["logits"]
    assert_close(found, source(images).logits.detach().numpy(), 1e-4)
