"""Small Hugging Face repositories with random weights."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CONTEXT = 300
TEMPLATE = (
    "{% for m in messages %}{{ bos_token }}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
SIZES = {
    "vocab_size": 258,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "max_position_embeddings": CONTEXT,
    "initializer_range": 0.1,
}


def repository(folder, kind="LlamaForCausalLM", template=TEMPLATE, **settings):
    """Save a model with a tokenizer of bytes, and return both."""
    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**SIZES, bos_token_id=0, eos_token_id=1, **settings)).eval()
    model.save_pretrained(folder)
    return model, byte_tokenizer(folder, template)


def byte_tokenizer(folder, template=None):
    words = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({word: n for n, word in enumerate(words)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.as_tensor(tokens)[None]).logits[0].numpy()
