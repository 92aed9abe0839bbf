import json

import numpy as np
import pytest
from scipy.special import erf, softmax

from granjax.data.pretrained import encoder as encoder_module
from granjax.data.pretrained.batches import build_batches
from granjax.data.pretrained.reference import EncoderReference, TextEncoderError

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def load_encoder(source):
    return EncoderReference.resolve(source).load()


def load_published_encoder(name):
    pytest.importorskip("tokenizers")
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(name, "model.safetensors")
    except Exception as error:
        pytest.skip(f"{name} is unavailable: {error}")
    return load_encoder(name)


def compute_reference_states(directory, text, first_position=0):
    """BERT in float64 NumPy, for one text of words that spaces separate."""
    from safetensors.numpy import load_file

    tensors = load_file(directory / "model.safetensors")
    vocabulary = json.loads((directory / "tokenizer.json").read_text())["model"]["vocab"]
    ids = [vocabulary.get(word, 1) for word in ["[CLS]", *text.split(), "[SEP]"]]

    def apply(name, x):
        weight, bias = tensors[f"{name}.weight"], tensors[f"{name}.bias"]
        if weight.ndim == 2:
            return x @ weight.T + bias
        return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * weight + bias

    x = tensors["embeddings.word_embeddings.weight"][ids].astype(float)
    x += tensors["embeddings.position_embeddings.weight"][first_position:][: len(ids)]
    x = apply("embeddings.LayerNorm", x + tensors["embeddings.token_type_embeddings.weight"][0])
    for layer in "encoder.layer.0", "encoder.layer.1":
        names = (f"{layer}.attention.self.{name}" for name in ("query", "key", "value"))
        heads = zip(*(np.hsplit(apply(name, x), 2) for name in names), strict=True)
        context = np.hstack([softmax(q @ k.T / 8**0.5, axis=1) @ v for q, k, v in heads])
        x = x + apply(f"{layer}.attention.output.dense", context)
        x = apply(f"{layer}.attention.output.LayerNorm", x)
        hidden = apply(f"{layer}.intermediate.dense", x)
        x = x + apply(f"{layer}.output.dense", hidden * (1 + erf(hidden / 2**0.5)) / 2)
        x = apply(f"{layer}.output.LayerNorm", x)
    return x


@pytest.mark.parametrize(("model_type", "first_position"), [("bert", 0), ("roberta", 2)])
def test_packed_texts_match_numpy_reference(write_encoder, rng, model_type, first_position):
    directory = write_encoder(model_type=model_type)
    words = ["refund", "parcel", "help", "week", "unseen"]
    texts = [" ".join(rng.choice(words, size)) for size in rng.integers(0, 90, 30)]
    expected = [compute_reference_states(directory, t, first_position).mean(0) for t in texts]
    np.testing.assert_allclose(load_encoder(directory).encode(texts), expected, atol=2e-5)


def test_encoder_follows_pooling_length_limit_and_prompt(write_encoder):
    files = {
        "modules.json": [{"type": f"models.{name}"} for name in ("Pooling", "Normalize")],
        "1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": 6, "do_lower_case": True},
        "config_sentence_transformers.json": {
            "prompts": {"query": "query: ", "document": "order "},
            "default_prompt_name": "query",
        },
    }
    directory = write_encoder(files=files)
    states = compute_reference_states(directory, "query : refund parcel")
    expected = np.append(states[0], states.max(axis=0))
    actual = load_encoder(directory).encode(["REFUND parcel help today"])[0]
    np.testing.assert_allclose(actual, expected / np.linalg.norm(expected), atol=1e-5)

    pooling = {"1_Pooling/config.json": {"pooling_mode": "mean", "include_prompt": False}}
    directory = write_encoder("without_prompt", files=files | pooling | {"modules.json": []})
    actual = load_encoder(directory).encode(["refund parcel"])[0]
    np.testing.assert_allclose(actual, states[3:].mean(axis=0), atol=1e-5)


def test_batches_hold_each_text_once_with_little_padding(rng):
    texts = [rng.integers(1, 99, size).tolist() for size in rng.integers(2, 130, 2000)]
    batches = list(build_batches(texts, 512))
    spans = [
        (i, b.token_ids[row, columns].tolist()) for b in batches for i, row, columns in b.spans
    ]
    assert sorted(spans) == list(enumerate(texts))
    assert sum(batch.token_ids.size for batch in batches) < 1.05 * sum(map(len, texts))
    assert len({batch.token_ids.shape for batch in batches}) <= 4


def test_cache_evicts_oldest_embeddings(write_encoder, monkeypatch, capsys):
    monkeypatch.setattr(encoder_module, "_MAX_CACHE_BYTES", 2 * 16 * 4)
    encoder, texts = load_encoder(write_encoder()), ["help", "week", "help", "team"]
    for expected_progress in "3 of 3", "1 of 1":
        embeddings = encoder.encode(texts, verbose=True)
        assert f"Encoding text {expected_progress}" in capsys.readouterr().err
        assert embeddings.shape == (4, 16) and (embeddings[0] == embeddings[2]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "t5"}, "architecture 't5' is not supported"),
        ({"position_embedding_type": "rotary"}, "'rotary' is not supported"),
        ({"files": {"modules.json": [{"type": "models.Dense"}]}}, "module 'Dense'"),
        ({"num_hidden_layers": 3}, "no tensor 'encoder.layer.2"),
    ],
)
def test_unsupported_model_is_refused_by_name(write_encoder, changes, message):
    with pytest.raises(TextEncoderError, match=message):
        load_encoder(write_encoder(**changes))


def test_missing_files_are_named(write_encoder, tmp_path):
    with pytest.raises(TextEncoderError, match="neither a directory nor a Hugging Face name"):
        load_encoder(str(tmp_path / "absent"))
    directory = write_encoder()
    (directory / "model.safetensors").unlink()
    with pytest.raises(TextEncoderError, match="no model.safetensors"):
        load_encoder(directory)


def test_minilm_matches_published_onnx_model():
    onnxruntime = pytest.importorskip("onnxruntime")
    encoder = load_published_encoder(MINILM)
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    try:
        paths = [
            hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
            for name in ("onnx/model.onnx", "tokenizer.json")
        ]
    except Exception as error:
        pytest.skip(f"the ONNX model is unavailable: {error}")
    session, tokenizer = onnxruntime.InferenceSession(paths[0]), Tokenizer.from_file(paths[1])
    texts = ["How do I bake bread?", "Crème brûlée, 東京 🙂", "a", "Stir the soup slowly. " * 99]
    for text, actual in zip(texts, encoder.encode(texts), strict=True):
        ids = list(tokenizer.compile().encode(text, padding=None, truncation=None).ids)
        ids = np.array([[*ids[:-1][:255], ids[-1]]], np.int64)
        inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        expected = session.run(None, inputs)[0][0].mean(axis=0)
        np.testing.assert_allclose(actual, expected / np.linalg.norm(expected), atol=1e-4)
