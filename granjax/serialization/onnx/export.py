"""Writes a fitted estimator as an ONNX file."""

import importlib.util
from collections.abc import Callable
from typing import Any

from sklearn.utils.validation import check_is_fitted

from granjax._utils.atomic_files import PathLike, stage_file
from granjax.estimators.caim import CAIMDiscretizer
from granjax.estimators.elm_discretizer import ELMDiscretizer
from granjax.estimators.pooled_classifier import PooledClassifier
from granjax.serialization.onnx.classifier import build_classifier_graph
from granjax.serialization.onnx.discretizers import build_caim_graph, build_elm_graph
from granjax.serialization.onnx.graph import Graph

_GRAPH_BUILDERS: dict[type, Callable[[Any], Graph]] = {
    PooledClassifier: build_classifier_graph,
    ELMDiscretizer: build_elm_graph,
    CAIMDiscretizer: build_caim_graph,
}


def to_onnx(model: PooledClassifier | ELMDiscretizer | CAIMDiscretizer, path: PathLike) -> None:
    """Exports a fitted classifier or discretizer, with its column encoding, as an ONNX file.

    The file's input is `x`, `[n, d]` doubles with NaN for missing values. If the model has string
    categories, tags or text, each used column is a separate `[n, 1]` input instead: strings for
    those, with "" for a missing value, and doubles for the rest. The outputs are `probabilities`
    (`[n, labels]`) and `decisions` (`[n, labels]`, or `[n]` class indices), or `[n, bits]` `bits`.
    A classifier's text column needs onnxruntime's operator `com.microsoft.Tokenizer`.

    Args:
      model: a fitted `PooledClassifier`, `ELMDiscretizer` or `CAIMDiscretizer`.
      path: the file to write. If the export fails, an existing file is unchanged.

    Raises:
      ValueError: for another estimator, a custom network, two tags that spell one number,
        a vector column, a text encoder, a classifier from format 1, or without the `onnx` package.

    References:
      `docs/export.md` has examples, and specifies the inputs and outputs.
    """
    model_class = type(model)
    if model_class not in _GRAPH_BUILDERS:
        supported = ", ".join(cls.__name__ for cls in _GRAPH_BUILDERS)
        raise ValueError(f"a {model_class.__name__} cannot be exported, only {supported}")
    check_is_fitted(model)
    if text_encoder := getattr(model.encoder_, "text_encoder", None):
        raise ValueError(
            f"a model with the text_encoder {text_encoder.name!r} cannot be "
            "exported; fit it without text_encoder"
        )
    schema = model.encoder_.columns.schema
    if isinstance(model, PooledClassifier) and (indices := schema.find_columns("vector")):
        raise ValueError(
            f"the vector column {schema.names[indices[0]]!r} cannot be exported; fit without it, "
            "or with each component in a column of its own"
        )
    if isinstance(model, PooledClassifier) and model.config_.label_tree:
        raise ValueError("a label tree cannot be exported; fit with label_tree=False")
    if not importlib.util.find_spec("onnx"):
        raise ValueError("exporting needs onnx: pip install onnx")
    from granjax.serialization.onnx.proto import serialize_graph

    content = serialize_graph(_GRAPH_BUILDERS[model_class](model), model_class.__name__)
    with stage_file(path) as temporary_path:
        temporary_path.write_bytes(content)
