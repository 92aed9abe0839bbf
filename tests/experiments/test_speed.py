import jax
import numpy as np
import pandas as pd
import pytest

import granjax
from experiments import speed
from experiments.runs import Run
from experiments.synthetic import generate_factor_table
from experiments.timed import summary
from experiments.timed.registry import BENCHMARKS, generate_uniform


def test_speed_binary_writes_ratios_of_measured_times(tmp_path):
    speed.main(Run(tmp_path, ["read_csv_mixed"]), ["small"])
    granjax_seconds, baseline_seconds = pd.read_csv(tmp_path / "times.csv")["warm"]
    for name, column in (("speedups", "warm_speedup"), ("headline", "ratio")):
        ratio = pd.read_csv(tmp_path / f"{name}.csv")[column].item()
        assert ratio == pytest.approx(baseline_seconds / granjax_seconds, rel=1e-3)
    assert (tmp_path / "headline.png").stat().st_size > 5000


def test_every_headline_names_registered_benchmarks():
    for headline in summary.HEADLINES:
        assert all(
            {headline.interface, headline.baseline} <= set(BENCHMARKS[case])
            for case in headline.cases.split()
        )


def test_headline_geometric_mean_requires_all_cases():
    baseline_seconds = {"tox21": 1.0, "letter": 4.0, "myocardial": 16.0, "cellcycle": 64.0}
    rows = [(case, "lightgbm", 1, seconds, 0.5) for case, seconds in baseline_seconds.items()]
    rows += [(case, "estimator", 1, 2.0, 0.5) for case in baseline_seconds]
    times = pd.DataFrame(rows, columns=["case", "who", "n", "cold", "warm"])
    assert summary.compute_headlines(times)["ratio"].item() == pytest.approx(4)
    assert summary.compute_headlines(times[1:]).empty


def test_scaling_compares_consecutive_sizes():
    times = pd.DataFrame({"n": [1, 10, 100], "warm": [1.0, 3, 30], "peak_mib": [310, 320, 400]})
    table = summary.compute_scaling(times.assign(case="more_labels", cold=1.0, imports_mib=300))[1:]
    assert table[["warm_growth", "mib_growth"]].values.tolist() == [[3, 2], [10, 5]]


@pytest.fixture
def pytorch():
    pytest.importorskip("torch")
    from experiments.timed import pytorch

    return pytorch


def test_pytorch_entropies_match_granjax(pytorch):
    x = generate_uniform(500, 12) ** np.arange(1, 13, dtype=np.float32)
    entropies, gse = pytorch.compute_entropies_and_gse(x)
    np.testing.assert_allclose(entropies, granjax.covering_entropy(x), rtol=1e-4)
    np.testing.assert_allclose(gse, granjax.gse_matrix(entropies), rtol=1e-5)


def test_pytorch_elm_decoder_matches_granjax(pytorch):
    x = generate_uniform(5000, 8)
    elm = granjax.fit_elm(jax.random.key(0), x, x, 40, units="random")
    decoder = pytorch.solve_elm_decoder(x, np.array(elm.units.weights), np.array(elm.units.biases))
    bits = granjax.elm_encode(elm, x)
    np.testing.assert_allclose(np.array(bits) @ decoder, granjax.elm_decode(elm, bits), atol=1e-3)


def test_pytorch_network_roc_auc_matches_granjax(pytorch):
    x, y = generate_factor_table(6000, 30, 20, rank=5)
    x = ((x - x.mean(axis=0)) / (2 * x.std(axis=0))).astype(np.float32)
    network, options = granjax.PooledNetwork(20), granjax.TrainingOptions(epochs=10)
    rows, test = (x[:5000], y[:5000]), x[5000:]
    variables, _ = granjax.train_network(jax.random.key(0), network, *rows, options, n_held_out=0)
    torch_logits = pytorch.train_network(*rows, 10)(pytorch.torch.as_tensor(test)).detach().numpy()
    areas = [
        granjax.roc_auc(y[5000:], logits)
        for logits in (network.apply(variables, test), torch_logits)
    ]
    assert min(areas) > 0.85 and np.ptp(areas) < 0.01
