import io
import pickle
import zipfile
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

from granjax.distributed.messages import exchange_values


class Sums(NamedTuple):
    row_count: np.int32
    values: np.ndarray


VALUES = {
    "plain": [None, True, 2**70, 0.1, float("inf"), float("nan"), "größe"],
    "scalars": (np.int32(3), np.float32(0.1), np.float64(0.1), np.array(2.5)),
    "numbers": (np.array([1.7e9 + 0.5, np.nan]), np.zeros((0, 3), np.int8), np.eye(2, dtype=bool)),
    "text": (np.array(["a", "bcd"]), np.array([["a", 1], [None, np.str_("b")]], object)),
    "dicts": (["size", "colour"], {3: {"red": 2, "7": 1}, 1: {}, "3": []}),
    "keys_with_equal_paths": {3: np.zeros(1), "3": np.ones(1), "3_": np.ones(2)},
    "named_tuples": [(Sums(np.int32(2), np.ones(2)),)],
}


def round_trip(value):
    (received,) = exchange_values(value, lambda message: [message])
    return received


@pytest.fixture(autouse=True)
def forbid_pickle(monkeypatch):
    for name in ("dump", "dumps", "load", "loads"):
        monkeypatch.setattr(pickle, name, lambda *_, **__: pytest.fail("pickle was used"))


@pytest.mark.parametrize("name", VALUES)
def test_round_trip_preserves_content_types_and_order(name):
    received = round_trip(VALUES[name])
    np.testing.assert_equal(received, VALUES[name])
    assert repr(received) == repr(VALUES[name])


def test_sparse_and_device_arrays_arrive_as_csr_and_numpy():
    x = np.array([[0, 2, 0], [0, 0, 0]], np.int8)
    sparse, dense = round_trip((sp.csr_array(x), jnp.asarray(x)))
    assert isinstance(sparse, sp.csr_array) and isinstance(dense, np.ndarray)
    for received in (sparse.toarray(), dense):
        np.testing.assert_array_equal(received, x, strict=True)


def test_unsupported_type_raises_type_error():
    with pytest.raises(TypeError, match="cannot serialize a value of type range"):
        round_trip(np.array([range(3), None], object))


def test_pickled_message_is_rejected(monkeypatch):
    file = io.BytesIO()
    with monkeypatch.context() as patch:
        patch.setattr(
            pickle, "dump", lambda value, stream, **_: stream.write(b"N.")
        )  # pickled None
        np.savez(file, description=np.array([None]))
    with pytest.raises(ValueError, match="allow_pickle"):
        exchange_values(0, lambda _: [file.getvalue()])
    with pytest.raises(zipfile.BadZipFile):
        exchange_values(0, lambda _: [b"N."])
