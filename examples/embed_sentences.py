"""Compile a published sentence encoder, and compare a few sentences with it."""

import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tensormill

REPO = "Xenova/all-MiniLM-L6-v2"
QUESTION = "How do I make my model run faster?"
ANSWERS = [
    "Compiling a neural network reduces its latency.",
    "The train to the coast leaves at nine.",
    "Knead the dough until it is smooth.",
]


def main() -> None:
    build = tensormill.compile(f"hf://{REPO}/onnx/model.onnx")
    with tempfile.TemporaryDirectory() as folder:
        build.save(Path(folder, "minilm.mill"))
        model = tensormill.load(Path(folder, "minilm.mill"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json"))
    tokenizer.no_padding()  # the bundle takes any length

    def embed(sentence: str) -> np.ndarray:
        tokens = tokenizer.encode(sentence)
        mask = np.array([tokens.attention_mask])
        ids, types = np.array([tokens.ids]), np.array([tokens.type_ids])
        outputs = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": types})
        total = outputs["last_hidden_state"][0].sum(0)
        return total / np.linalg.norm(total)

    print(QUESTION)
    for answer in ANSWERS:
        print(f"  {embed(QUESTION) @ embed(answer):5.2f}  {answer}")


if __name__ == "__main__":
    main()
