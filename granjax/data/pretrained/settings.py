"""Reads the JSON files of a Hugging Face or sentence-transformers model directory."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from granjax.nn.bert import ACTIVATIONS, Bert

SETTINGS_FILES = (
    "config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer_config.json",
    "*_Pooling/config.json",
)
_ROBERTA_TYPES = ("roberta", "xlm-roberta", "camembert")
_MODEL_TYPES = ("bert", "distilbert", *_ROBERTA_TYPES)
_DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "activation": "hidden_act",
}

# From one text's `[tokens, hidden_size]` hidden states, in the order of their concatenation.
POOLING_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(axis=0),
    "mean": lambda states: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, 0, np.arange(len(states)) + 1),
    "lasttoken": lambda states: states[-1],
}
_POOLING_KEY_SUFFIXES = {"cls": "_token", "max": "_tokens", "mean": "_tokens"}
_POOLING_KEY_SUFFIXES["weightedmean"] = "_tokens"


class EncoderSettings(NamedTuple):
    module: Bert
    first_position: int  # RoBERTa counts positions from after its padding id
    max_length: int  # in tokens, including the special ones
    lowercases: bool
    prompt: str  # the prefix of every text
    pools_prompt: bool
    pooling_modes: tuple[str, ...]
    normalizes: bool

    @property
    def embedding_size(self) -> int:
        return self.module.hidden_size * len(self.pooling_modes)


def _read_json(path: Path | None) -> Any:
    return json.loads(path.read_bytes()) if path and path.is_file() else {}


def _validate_choice(name: str, value: object, choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"its {name} {value!r} is not supported, only {', '.join(choices)}")


def _build_module(config: dict[str, Any]) -> Bert:
    _validate_choice("architecture", config.get("model_type"), _MODEL_TYPES)
    if config["model_type"] == "distilbert":
        config = {_DISTILBERT_KEYS.get(key, key): value for key, value in config.items()}
    position_type = config.get("position_embedding_type", "absolute")
    _validate_choice("position_embedding_type", position_type, ["absolute"])
    _validate_choice("hidden_act", config.get("hidden_act", "gelu"), ACTIVATIONS)
    if config.get("auto_map") or config.get("is_decoder"):
        raise ValueError("its config.json sets auto_map or is_decoder, which are not supported")
    return Bert(
        config["vocab_size"],
        config["max_position_embeddings"],
        config["hidden_size"],
        config["intermediate_size"],
        config["num_hidden_layers"],
        config["num_attention_heads"],
        config.get("hidden_act", "gelu"),
        config.get("layer_norm_eps", 1e-12),
    )


def _get_pooling_modes(pooling: dict[str, Any]) -> tuple[str, ...]:
    """Older files have a Boolean for each mode. A plain transformer gets the mean."""
    modes = pooling.get("pooling_mode") or [
        mode
        for mode in POOLING_FUNCTIONS
        if pooling.get(f"pooling_mode_{mode}{_POOLING_KEY_SUFFIXES.get(mode, '')}")
    ]
    modes = (modes,) if isinstance(modes, str) else tuple(modes or ["mean"])
    for mode in modes:
        _validate_choice("pooling_mode", mode, POOLING_FUNCTIONS)
    return modes


def read_settings(directory: Path) -> EncoderSettings:
    """Returns the model's own settings, or raises a `ValueError` that names an unsupported one."""
    config = _read_json(directory / "config.json")
    module = _build_module(config)
    stages = [stage["type"].rpartition(".")[2] for stage in _read_json(directory / "modules.json")]
    for stage in stages:
        _validate_choice("module", stage, ("Transformer", "Pooling", "Normalize"))
    pooling = _read_json(min(directory.glob("*_Pooling/config.json"), default=None))
    transformer = _read_json(directory / "sentence_bert_config.json")
    prompts = _read_json(directory / "config_sentence_transformers.json")
    is_roberta = config["model_type"] in _ROBERTA_TYPES
    first_position = config.get("pad_token_id", 1) + 1 if is_roberta else 0
    tokenizer_limit = _read_json(directory / "tokenizer_config.json").get("model_max_length")
    max_length = transformer.get("max_seq_length") or tokenizer_limit or module.position_count
    return EncoderSettings(
        module,
        first_position,
        int(min(max_length, module.position_count - first_position)),
        transformer.get("do_lower_case", False),
        (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name"), ""),
        pooling.get("include_prompt", True),
        _get_pooling_modes(pooling),
        "Normalize" in stages,
    )
