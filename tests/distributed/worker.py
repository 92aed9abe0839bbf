"""Fits everything on one host's rows, and saves the results. `test_sharding.py` starts it."""

import sys

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp

import granjax


def compute_results(select_shard, distributed):
    """`select_shard(row_count)` returns this host's row indices."""
    rng, key, mode = np.random.default_rng(0), jax.random.key(0), {"distributed": distributed}
    factors = rng.normal(size=(6001, 3))
    all_rows = np.repeat(factors, 3, axis=1) + 0.3 * rng.normal(size=(6001, 9))
    all_rows = ((all_rows - all_rows.min(axis=0)) / np.ptp(all_rows, axis=0)).astype(np.float32)
    labels = (factors > 0.3).astype(np.int8)
    x, y = all_rows[select_shard(6001)], labels[select_shard(6001)]
    results = {
        "covering": granjax.covering_entropy(x, **mode),
        "partition": granjax.partition_entropy(y, **mode),
        "pearson": granjax.pearson_matrix(x, **mode),
        "relevance": granjax.relevance_matrix(x, y, **mode),
        "sparse_relevance": granjax.relevance_matrix(sp.csr_array(x), y, **mode),
        "smooth_elm": granjax.fit_elm(key, x, x, 6, activation="tanh", **mode).error,
    }
    for units in ("random", "greedy"):
        discretizer = granjax.ELMDiscretizer(12, units=units, **mode).fit(x)
        results[f"{units}_elm"] = discretizer.inverse_transform(
            discretizer.transform(all_rows[:50])
        )

    # Hosts use other batches and validation rows than one device does, so scores are compared.
    network, options = granjax.PooledNetwork(3, (8,)), granjax.TrainingOptions(epochs=4)
    scaled = 8 * (all_rows - 0.5)
    for name, rows in (("dense", scaled), ("sparse", sp.csr_array(scaled))):
        trained, _ = granjax.train_network(
            key, network, rows[select_shard(6001)], y, options, **mode
        )
        results[f"{name}_training_score"] = granjax.micro_f1(
            labels, network.apply(trained, scaled) > 0
        )

    # The last host alone has the category "late", and the class "z".
    frame = pd.DataFrame(all_rows[:600]).rename(columns=str)
    frame["kind"] = np.where(np.arange(600) > 580, "late", np.where(labels[:600, 1], "a", "b"))
    classes = np.where(frame["kind"] == "late", "z", labels[:600, 0].astype(str))
    frame["note"] = np.where(labels[:600, 2], "the sky is clear ", "a storm is near ") + frame[
        "0"
    ].astype(str)
    model = granjax.PooledClassifier(max_epochs=10, n_members=2, **mode).fit(
        frame.iloc[select_shard(600)], classes[select_shard(600)]
    )
    results |= {"groups": model.feature_groups_[:3], "frequency": model.label_frequency_}
    results["classifier_score"] = model.score(frame, classes)
    return results


if __name__ == "__main__":
    output, address, host_count, host = *sys.argv[1:3], *map(int, sys.argv[3:])
    if host_count > 1:
        jax.distributed.initialize(
            address,
            host_count,
            host,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )

    def select_uneven_shard(row_count):
        return np.split(np.arange(row_count), [2 * row_count // 5][: host_count - 1])[host]

    np.savez(output, **compute_results(select_uneven_shard, distributed=True))
