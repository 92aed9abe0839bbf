"""Converts the pickles of granjax 0.2.0, whose classes have since moved or changed."""

import dataclasses
import os
import pickle
from typing import Any

import flax.linen as nn

from granjax._utils.atomic_files import expand_path
from granjax.serialization.files import build_estimator, get_builders
from granjax.serialization.records import ESTIMATORS, RECORDS
from granjax.serialization.validation import validate_model

# 0.2.0's class names, each with its record in format 2.
_RECORD_NAMES = dict(
    entry.split("=")
    for entry in """ColumnEncoder=columns Notation=notation Scales=scales Categories=categories
    Vocabulary=vocabulary Encoder=scaled_features OneHot=one_hot Scaling=scaling BitTests=bit_tests
    ELM=elm Units=units CMantec=cmantec PooledConfig=config PooledModel=model Granules=granules
    NumberGranules=number_granules CountGranules=count_granules NumberRanges=number_ranges
    CountRanges=count_ranges Inputs=inputs Packed=module GranuleNetwork=ramp_layer
    PooledNetwork=network Pools=pools Hierarchy=hierarchy History=history Profile=profile
    Baseline=baseline Unsaved=unsaved FormatOneEncoder=format_1_encoder
    FormatOneTests=format_1_bit_tests RobustScaling=format_1_robust_scaling
    CountScaling=format_1_count_scaling""".split()  # noqa: SIM905
)


class _Placeholder:
    """Receives a pickled object: a named tuple's items, or another object's attributes."""

    class_name: str
    items: tuple[Any, ...]

    def __new__(cls, *items: Any) -> "_Placeholder":
        placeholder = super().__new__(cls)
        placeholder.items = items
        return placeholder


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "granjax":
            return super().find_class(module, name)
        if name in _RECORD_NAMES or name in ESTIMATORS:
            return type(name, (_Placeholder,), {"class_name": name})
        return super().find_class("granjax", name)  # a public function, passed as a parameter


def _convert_value(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_convert_value, value))
    if type(value) is dict:
        return {key: _convert_value(item) for key, item in value.items()}
    if isinstance(value, nn.Module):  # the user's, which may hold a `PooledNetwork`
        names = (
            field.name
            for field in dataclasses.fields(value)
            if field.init and field.name != "parent"
        )
        return type(value)(
            **{name: _convert_value(getattr(value, name)) for name in names}, parent=None
        )
    if not isinstance(value, _Placeholder):
        return value
    fields = {
        name: _convert_value(item)
        for name, item in vars(value).items()
        if name != "items" and name[0] != "_"
    }
    if value.class_name in ESTIMATORS:
        container = vars(value).get("_sklearn_output_config", {}).get("transform")
        parameters = {name: item for name, item in fields.items() if not name.endswith("_")}
        state = {name: item for name, item in fields.items() if name.endswith("_")}
        return build_estimator(value.class_name, parameters, state, 2, container)
    name, builders = _RECORD_NAMES[value.class_name], get_builders(2)
    if name in RECORDS and builders[name] == RECORDS[name].build:
        field_names = RECORDS[name].attributes
        fields = dict(zip(field_names, _convert_value(value.items), strict=False)) | {
            field: fields[field] for field in field_names if field in fields
        }
    return builders[name](**fields)


def convert_pickle(path: str | os.PathLike[str]) -> Any:
    """Loads an estimator that granjax 0.2.0 pickled, so that `save` can write it as a model file.

    Unpickling runs code from the file, so convert only files that you trust. A custom Flax module
    must be importable under its original name.

    Args:
      path: a file that `pickle.dump` wrote for one fitted granjax estimator.

    Returns:
      The fitted estimator, with the same outputs.

    Raises:
      ValueError: if the pickle holds another object, or the estimator's sizes are inconsistent.

    Examples:
      >>> import granjax
      >>> granjax.save(granjax.convert_pickle("old.pkl"), "model.npz")  # doctest: +SKIP
    """
    with open(expand_path(path), "rb") as file:
        pickled = _Unpickler(file).load()
    if not (isinstance(pickled, _Placeholder) and pickled.class_name in ESTIMATORS):
        raise ValueError(f"{path} holds a {type(pickled).__name__}, not a granjax 0.2.0 estimator")
    model = _convert_value(pickled)
    validate_model(model)
    return model
