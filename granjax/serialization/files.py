"""Model files: one uncompressed .npz with a JSON description and plain arrays, and no pickle."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import flax.linen as nn
from sklearn.utils.validation import check_is_fitted

from granjax import __version__
from granjax._utils.atomic_files import expand_path, stage_file
from granjax._utils.json_arrays import read_archive, write_archive
from granjax.data.pretrained.reference import TextEncoderError
from granjax.estimators.base import TableEstimator
from granjax.estimators.sklearn_private import get_output_container
from granjax.serialization import format_1
from granjax.serialization.codec import CUSTOM_NETWORK, ModelDecoder, ModelEncoder
from granjax.serialization.legacy_columns import FORMAT_2_BUILDERS
from granjax.serialization.records import ESTIMATORS, RECORDS
from granjax.serialization.validation import (
    NetworkError,
    compute_network_probe,
    validate_model,
    validate_network,
)

FORMAT_VERSION = 3
_NETWORK_PROBE = "network_probe"


def save(model: TableEstimator, path: str | os.PathLike[str]) -> None:
    """Saves a fitted estimator as a model file, which holds JSON and arrays but no code.

    The write is atomic: if it fails, an existing file at `path` is unchanged.

    Args:
      model: any fitted granjax estimator. Of a custom Flax module only the weights are saved, and
        a function or optimizer among the parameters is replaced by a placeholder.
      path: the file to write, by convention `NAME.npz`.

    Raises:
      TypeError: if `model` is not a granjax estimator, or has a value that cannot be serialized.
      NotFittedError: if `model` is not fitted.

    Examples:
      >>> import granjax, tempfile
      >>> model = granjax.CAIMDiscretizer().fit([[0.0], [1.0]], [0, 1])
      >>> with tempfile.TemporaryDirectory() as directory:
      ...     granjax.save(model, f"{directory}/model.npz")
      ...     granjax.load(f"{directory}/model.npz").transform([[0.9]]).tolist()
      [[0, 1]]
    """
    name = next((name for name, record in ESTIMATORS.items() if record.cls is type(model)), None)
    if name is None:
        raise TypeError(f"save takes a granjax estimator, not a {type(model).__name__}")
    check_is_fitted(model)
    attributes, values = ESTIMATORS[name].attributes.items(), vars(model)
    fields = {field: values[attribute] for field, attribute in attributes if attribute in values}
    parameters = {field: value for field, value in fields.items() if not field.endswith("_")}
    state = {field: value for field, value in fields.items() if field.endswith("_")}
    encoder = ModelEncoder()
    description = {
        "format": FORMAT_VERSION,
        "written_by": __version__,
        "estimator": name,
        "output_container": get_output_container(model),
        "parameters": encoder.encode(parameters, "parameters"),
        "state": encoder.encode(state),
    }
    if (probe := compute_network_probe(model)) is not None:
        encoder.arrays[_NETWORK_PROBE] = probe
    with stage_file(path) as temporary_path, open(temporary_path, "wb") as file:
        write_archive(file, description, encoder.arrays)


def get_builders(version: int) -> dict[str, Callable[..., Any]]:
    """Returns the function that builds each record of a format version."""
    builders: dict[str, Callable[..., Any]] = {
        name: record.build for name, record in RECORDS.items()
    }
    if version == 1:
        return format_1.get_builders(builders)
    return builders | FORMAT_2_BUILDERS if version == 2 else builders


def build_estimator(
    name: str,
    parameters: dict[str, Any],
    state: dict[str, Any],
    version: int,
    output_container: str | None,
) -> Any:
    """Builds an estimator from its decoded fields, under their names in that format `version`."""
    record = ESTIMATORS[name]
    model = record.build(**parameters)
    if version == 1:
        state = format_1.migrate_state(state, parameters.get("units") == "random")
    if "one_hot_" in state:
        state["encoder_"] = state.pop("one_hot_")
    fitted_state = {field: value for field, value in state.items() if field.endswith("_")}
    vars(model).update(
        {record.attributes.get(field, field): value for field, value in fitted_state.items()}
    )
    return model.set_output(transform=output_container) if output_container else model


def _load_text_encoder(model: Any, source: str | os.PathLike[str] | None) -> None:
    """Fetches and verifies the model's text encoder, from `source` if that is given."""
    reference = getattr(model.encoder_, "text_encoder", None)
    if source is None:
        if reference:
            reference.load()
    elif reference:
        relocated = reference.relocate(source)
        model.encoder_ = dataclasses.replace(model.encoder_, text_encoder=relocated)
        model.text_encoder = source
    else:
        raise TextEncoderError("text_encoder is given, but the model was fitted without one")


def load(
    path: str | os.PathLike[str],
    network: nn.Module | None = None,
    *,
    text_encoder: str | os.PathLike[str] | None = None,
) -> Any:
    """Loads a model file of the current or any earlier format. It runs no code from the file.

    Args:
      path: a file that `save` wrote.
      network: the custom Flax module that the model was fitted with, if there was one.
      text_encoder: the new directory or name of the model's text encoder, if that has moved. By
        default the stored revision is fetched from Hugging Face, or the stored directory is read.

    Returns:
      The fitted estimator.

    Raises:
      ValueError: if the file is damaged, is no model file, has a newer format, or needs another
        `network` or `text_encoder`. For inconsistent sizes, its `__cause__` names the field and
        both shapes.

    References:
      `save` has an example.
    """

    def get_network(class_name: str) -> nn.Module:
        if network is None:
            raise NetworkError(
                f"the model has a custom Flax module, a {class_name[:80]}; load it in Python "
                "with granjax.load(path, network=module)"
            )
        return network

    try:
        with open(expand_path(path), "rb") as file:
            description, arrays = read_archive(file)
        if (version := description["format"]) <= FORMAT_VERSION:
            decoder = ModelDecoder(arrays, get_builders(version) | {CUSTOM_NETWORK: get_network})
            fields = decoder.decode(description["parameters"]), decoder.decode(description["state"])
            model = build_estimator(
                description["estimator"], *fields, version, description.get("output_container")
            )
            if _NETWORK_PROBE in arrays:
                validate_network(model, arrays[_NETWORK_PROBE])
            validate_model(model)
            _load_text_encoder(model, text_encoder)
            return model
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except (NetworkError, TextEncoderError) as error:
        raise ValueError(f"{path}: {error}") from error.__cause__
    except Exception as error:  # a damaged or unrelated file can raise any exception
        raise ValueError(
            f"{path}: not a granjax model, or one that is truncated or damaged"
        ) from error
    raise ValueError(f"{path}: the model has the newer format {version}; upgrade granjax")
