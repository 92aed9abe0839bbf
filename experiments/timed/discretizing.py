"""The ELM, CAIM, C-Mantec and generalization complexity."""

import functools

import jax
import numpy as np

from experiments.synthetic import generate_factor_table
from experiments.timed.registry import (
    Workload,
    generate_uniform,
    make_command_workload,
    make_tenfold_sizes,
    register_case,
    write_table,
)
from granjax import (
    CAIMDiscretizer,
    CMantecClassifier,
    ELMDiscretizer,
    caim_cuts,
    fit_cmantec,
    fit_elm,
    generalization_complexity,
)
from granjax._utils.arrays import slice_rows

random_elm = register_case(
    "elm_random", **make_tenfold_sizes(200_000), quick=200_000, accelerator=2_000_000
)
greedy_elm = register_case("elm_greedy", **make_tenfold_sizes(20_000))
mapped_elm = register_case("elm_memory_mapped", large=(1_000_000, 10_000_000))
caim = register_case("caim", **make_tenfold_sizes(2000))
cmantec = register_case("cmantec", **make_tenfold_sizes(1000))
complexity = register_case("complexity", **make_tenfold_sizes(5000))


@random_elm("function")
def _prepare_random_elm_function(n: int) -> Workload:
    x = generate_uniform(n, 32)
    return functools.partial(fit_elm, jax.random.key(0), x, x, 256, units="random")


@random_elm("estimator")
def _prepare_random_elm_estimator(n: int) -> Workload:
    return functools.partial(ELMDiscretizer(256, units="random").fit, generate_uniform(n, 32))


def _draw_paper_units() -> tuple[np.ndarray, np.ndarray]:
    draws = generate_uniform(33, 256)
    return 2 * draws[1:] - 1, draws[0]


@random_elm("numpy_gram")
def _prepare_random_elm_numpy(n: int) -> Workload:
    x, (weights, biases) = generate_uniform(n, 32), _draw_paper_units()

    def solve_decoder() -> np.ndarray:
        hidden = (x @ weights + biases >= 0).astype(np.float32)
        return np.linalg.pinv(hidden.T @ hidden) @ (hidden.T @ x)

    return solve_decoder


@random_elm("torch")
def _prepare_random_elm_torch(n: int) -> Workload:
    from experiments.timed import pytorch

    return functools.partial(
        pytorch.solve_elm_decoder, generate_uniform(n, 32), *_draw_paper_units()
    )


def _generate_binary_task(n: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = generate_factor_table(n, 20, 1, rank=5, positive_fraction=0.4)
    return x, y[:, 0]


@greedy_elm("function")
def _prepare_greedy_elm_function(n: int) -> Workload:
    x = _generate_binary_task(n)[0]
    return functools.partial(fit_elm, jax.random.key(0), x, x, 60)


@greedy_elm("estimator")
def _prepare_greedy_elm_estimator(n: int) -> Workload:
    return functools.partial(ELMDiscretizer(60).fit_transform, _generate_binary_task(n)[0])


@greedy_elm("command")
def _prepare_greedy_elm_command(n: int) -> Workload:
    return make_command_workload(
        "discretize", write_table(_generate_binary_task(n)[0]), "--bits=60", "--output=out.csv"
    )


@greedy_elm("kmeans_bins")
def _prepare_kmeans_bins(n: int) -> Workload:
    from sklearn.preprocessing import KBinsDiscretizer

    return functools.partial(
        KBinsDiscretizer(4, strategy="kmeans").fit_transform, _generate_binary_task(n)[0]
    )


@mapped_elm("estimator")
def _prepare_memory_mapped_elm(n: int) -> Workload:
    block = generate_uniform(100_000, 16)
    with open("rows.bin", "wb") as file:
        for start in range(0, n, len(block)):
            np.roll(block, start // len(block)).tofile(file)
    x = np.memmap("rows.bin", np.float32, "r", shape=(n, 16))
    return functools.partial(ELMDiscretizer(packed=True).fit_transform, x)


@caim("function")
def _prepare_caim_function(n: int) -> Workload:
    return functools.partial(caim_cuts, *_generate_binary_task(n))


@caim("estimator")
def _prepare_caim_estimator(n: int) -> Workload:
    return functools.partial(CAIMDiscretizer().fit, *_generate_binary_task(n))


@caim("command")
def _prepare_caim_command(n: int) -> Workload:
    table = write_table(*_generate_binary_task(n))
    return make_command_workload(
        "discretize", table, "--method=caim", "--labels=y0", "--output=out.csv"
    )


@caim("caimcaim")
def _prepare_caimcaim(n: int) -> Workload:
    from caimcaim import CAIMD

    return functools.partial(CAIMD().fit, *_generate_binary_task(n))


@cmantec("function")
def _prepare_cmantec_function(n: int) -> Workload:
    x, y = _generate_binary_task(n)
    scaled = (x - x.min(axis=0)) / np.ptp(x, axis=0)
    return functools.partial(fit_cmantec, jax.random.key(0), scaled, y)


@cmantec("estimator")
def _prepare_cmantec_estimator(n: int) -> Workload:
    return functools.partial(CMantecClassifier().fit, *_generate_binary_task(n))


@cmantec("mlp")
def _prepare_mlp(n: int) -> Workload:
    from sklearn.neural_network import MLPClassifier

    return functools.partial(MLPClassifier(random_state=0).fit, *_generate_binary_task(n))


def _generate_bits(n: int) -> tuple[np.ndarray, np.ndarray]:
    bits = (generate_uniform(n, 129) < 0.5).astype(np.uint8)
    return bits[:, 1:], bits[:, 0]


@complexity("function")
def _prepare_complexity_function(n: int) -> Workload:
    return functools.partial(generalization_complexity, *_generate_bits(n))


@complexity("command")
def _prepare_complexity_command(n: int) -> Workload:
    return make_command_workload("complexity", write_table(*_generate_bits(n)), "--labels=y0")


def _compute_complexity_numpy(bits: np.ndarray, y: np.ndarray) -> float:
    signed_bits, total = 2 * bits.astype(np.float32) - 1, 0.0
    for rows in slice_rows(len(y), 256):
        agreement = signed_bits[rows] @ signed_bits.T
        agreement[agreement == signed_bits.shape[1]] = -np.inf
        is_nearest = agreement == agreement.max(axis=1, keepdims=True)
        other_class_counts = np.count_nonzero(is_nearest & (y[rows, None] != y), axis=1)
        total += np.sum(other_class_counts / np.count_nonzero(is_nearest, axis=1))
    return float(total) / len(y)


@complexity("numpy")
def _prepare_complexity_numpy(n: int) -> Workload:
    return functools.partial(_compute_complexity_numpy, *_generate_bits(n))
