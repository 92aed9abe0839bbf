import json

import numpy as np
import pytest

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "query", ":", "refund", "password", "parcel", "repair"]
WORDS += ["please", "help", "today", "again", "order", "team", "still", "soon", "week"]
CONFIG = {
    "model_type": "bert",
    "vocab_size": len(WORDS),
    "max_position_embeddings": 100,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {word: index for index, word in enumerate(WORDS)},
    },
}


def draw_tensors(seed):
    rng, size = np.random.default_rng(seed), CONFIG["hidden_size"]
    embeddings = {"word": len(WORDS), "position": 100, "token_type": 2}
    tensors = {
        f"embeddings.{name}_embeddings.weight": rng.normal(size=(count, size))
        * (1 if name == "word" else 0.2)
        for name, count in embeddings.items()
    }
    shapes = {"embeddings.LayerNorm": (size,)}
    for index in range(CONFIG["num_hidden_layers"]):
        layer = {f"attention.self.{name}": (size, size) for name in ("query", "key", "value")}
        layer |= {"attention.output.dense": (size, size), "attention.output.LayerNorm": (size,)}
        layer |= {"intermediate.dense": (24, size), "output.dense": (size, 24)}
        layer |= {"output.LayerNorm": (size,)}
        shapes |= {f"encoder.layer.{index}.{name}": shape for name, shape in layer.items()}
    for name, shape in shapes.items():
        tensors[f"{name}.weight"] = 0.2 * rng.normal(size=shape) + (len(shape) == 1)
        tensors[f"{name}.bias"] = 0.2 * rng.normal(size=shape[0])
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


@pytest.fixture
def write_encoder(tmp_path):
    """Writes a random BERT with extra JSON `files` and `config` entries; returns its directory."""
    pytest.importorskip("tokenizers")
    safetensors = pytest.importorskip("safetensors.numpy")
    pytest.importorskip("huggingface_hub")

    def write(name="encoder", seed=0, files=None, **config):
        directory = tmp_path / name
        (directory / "1_Pooling").mkdir(parents=True, exist_ok=True)
        for path, content in {"config.json": CONFIG | config, **(files or {})}.items():
            (directory / path).write_text(json.dumps(content))
        safetensors.save_file(draw_tensors(seed), directory / "model.safetensors")
        (directory / "tokenizer.json").write_text(json.dumps(TOKENIZER))
        return directory

    return write
