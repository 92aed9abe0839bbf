"""Converts a PyTorch checkpoint in the safetensors format to the parameters of `Bert`."""

import re
from pathlib import Path
from typing import Any

import jax
import numpy as np

from granjax.nn.bert import Bert

# Each submodule's name in `Bert`, and its path in a checkpoint of BERT and of DistilBERT.
_EMBEDDING_PATHS = {
    "tokens": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
}
_LAYER_PATHS = {
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "attention_output": ("attention.output.dense", "attention.out_lin"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "intermediate": ("intermediate.dense", "ffn.lin1"),
    "output": ("output.dense", "ffn.lin2"),
    "output_norm": ("output.LayerNorm", "output_layer_norm"),
}
_TASK_PREFIX = re.compile(r"^(?:bert|roberta|distilbert)\.")


def _normalize_name(name: str) -> str:
    """Drops the prefix of a checkpoint with a task head, and updates TensorFlow's old names."""
    return _TASK_PREFIX.sub("", name).replace(".gamma", ".weight").replace(".beta", ".bias")


def read_parameters(path: Path, module: Bert) -> dict[str, Any]:
    """Returns float32 parameters on the host, with the shapes that `module` expects."""
    from safetensors.numpy import load_file

    tensors = {_normalize_name(name): tensor for name, tensor in load_file(path).items()}
    is_distilbert = any(name.startswith("transformer.layer.") for name in tensors)
    prefix = "transformer" if is_distilbert else "encoder"
    paths = _EMBEDDING_PATHS | {
        f"{name}_{index}": f"{prefix}.layer.{index}.{alternatives[is_distilbert]}"
        for name, alternatives in _LAYER_PATHS.items()
        for index in range(module.layer_count)
    }

    def read_parameter(keys: tuple[Any, Any], expected: jax.ShapeDtypeStruct) -> np.ndarray:
        submodule, parameter = (key.key for key in keys)
        name = f"{paths[submodule]}.{'bias' if parameter == 'bias' else 'weight'}"
        shape = expected.shape[::-1] if parameter == "kernel" else expected.shape
        if name not in tensors or tensors[name].shape != shape:
            raise ValueError(f"{path.name} has no tensor {name!r} of shape {shape}")
        tensor = tensors[name].T if parameter == "kernel" else tensors[name]
        return np.ascontiguousarray(tensor, np.float32)

    ids = np.zeros((1, 1), np.int32)
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), ids, ids, ids))["params"]
    parameters: dict[str, Any] = jax.tree.map_with_path(read_parameter, shapes)
    # Every token has the type 0, so its embedding is a constant.
    if (types := tensors.get("embeddings.token_type_embeddings.weight")) is not None:
        positions = parameters["positions"]
        positions["embedding"] = positions["embedding"] + types[0].astype(np.float32)
    return parameters
