"""Ratios of the measured times: to the fastest baseline, to the targets, and between sizes."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from scipy.stats import gmean

from experiments.timed.fitting import SCALING
from experiments.timed.registry import GRANJAX_INTERFACES, SIZES
from granjax.report.style import BLUE, GREY, ORANGE, get_axes


class Headline(NamedTuple):
    work: str
    cases: str  # space-separated; several are combined by the geometric mean
    baseline: str
    target: float = np.nan  # the baseline's time divided by granjax's
    time: str = "warm"
    n: int | None = None  # by default the usual size, or else the largest that ran
    interface: str = "estimator"


_BASELINE_NAMES = {
    "svm": "TF-IDF and LinearSVC",
    "lightgbm": "LightGBM",
    "logistic": "logistic regression",
    "xgboost": "XGBoost",
    "torch": "PyTorch",
    "numpy": "NumPy",
    "numpy_gram": "NumPy",
    "liac_arff": "liac-arff",
}
_MANY_LABEL_CASES = "tox21 letter myocardial cellcycle"
HEADLINES = (
    Headline("Fit four text sets", "texts", "svm", 3, "cold"),
    Headline("Fit four word sets", "words", "svm", 2, "cold"),
    Headline("Fit tables of five labels or more", _MANY_LABEL_CASES, "lightgbm", 2, "cold"),
    *(Headline(f"Fit {k}", k, "lightgbm", 0.1) for k in ("adult", "electricity", "flu_shot")),
    Headline("Fit Bello et al.'s ten sets", "ten_sets", "logistic", 2),
    Headline("Fit a generated table", "fit", "xgboost"),
    Headline("Predict 1 row", "predict", "xgboost", 5, n=1),
    Headline("Predict 100,000 rows", "predict", "xgboost", 5, n=100_000),
    Headline("Predict 1 text", "predict_text", "svm", 1, n=1),
    Headline("Predict 100,000 texts", "predict_text", "svm", 1, n=100_000),
    Headline("Read CSV of numbers", "read_csv", "pandas", 1 / 1.5, interface="function"),
    Headline("Read mixed CSV", "read_csv_mixed", "pandas", 1 / 1.5, interface="function"),
    Headline("Read ARFF", "read_arff_dense read_arff_sparse", "liac_arff", interface="function"),
    Headline("Train one network", "network", "torch", interface="function"),
    Headline("Entropies and GSE", "covering_entropy", "numpy", interface="function"),
    Headline("Entropies and GSE", "covering_entropy", "torch", interface="function"),
    Headline("Random ELM", "elm_random", "numpy_gram", interface="function"),
    Headline("Random ELM", "elm_random", "torch", interface="function"),
    Headline("CAIM", "caim", "caimcaim"),
    Headline("Complexity", "complexity", "numpy", interface="function"),
)


def compute_speedups(times: pd.DataFrame) -> pd.DataFrame:
    """Compares each interface with the fastest baseline; above 1, granjax is faster."""
    is_granjax = times["who"].isin(GRANJAX_INTERFACES)
    baselines = times[~is_granjax].sort_values("warm").drop_duplicates(["case", "n"])
    table = times[is_granjax].merge(baselines, "left", ["case", "n"], suffixes=("", "_baseline"))
    return table.assign(
        **{f"{k}_speedup": table[f"{k}_baseline"] / table[k] for k in ("cold", "warm")}
    )


def _get_seconds(times: pd.DataFrame, headline: Headline, case: str) -> np.ndarray:
    """Returns granjax's and the baseline's seconds, with NaN for one that did not run."""
    rows = times[times["case"] == case]
    usual = SIZES[case]["usual"]
    n = headline.n or (usual if usual in set(rows["n"]) else rows["n"].max())
    return (
        rows[rows["n"] == n]
        .set_index("who")[headline.time]
        .reindex([headline.interface, headline.baseline])
        .values
    )


def compute_headlines(times: pd.DataFrame) -> pd.DataFrame:
    """Returns a row for each of `HEADLINES` whose cases all ran."""
    rows = []
    for headline in HEADLINES:
        granjax_seconds, baseline_seconds = gmean(
            [_get_seconds(times, headline, case) for case in headline.cases.split()]
        )
        baseline_name = _BASELINE_NAMES.get(headline.baseline, headline.baseline)
        rows.append(
            (
                headline.work,
                headline.time,
                baseline_name,
                granjax_seconds,
                baseline_seconds,
                baseline_seconds / granjax_seconds,
                headline.target,
            )
        )
    names = ["work", "time", "baseline", "ours", "theirs", "ratio", "target"]
    return pd.DataFrame(rows, columns=names).dropna(subset="ratio")


def compute_scaling(times: pd.DataFrame) -> pd.DataFrame:
    """Returns the growth factors of time and memory (less imports) between consecutive sizes."""
    table = times[times["case"].isin(SCALING)]
    table = table.assign(mib=table["peak_mib"] - table["imports_mib"])
    costs = ["cold", "warm", "mib"]
    growth = table[costs] / table.groupby("case")[costs].shift()
    return table[["case", "n", *costs]].join(growth.add_suffix("_growth"))


def plot_ratios(table: pd.DataFrame) -> Figure:
    """Plots a `compute_headlines` table as bars that start at a ratio of 1."""
    figure = Figure((8, 1.2 + 0.3 * len(table)), layout="constrained")
    ax, positions, ratio = get_axes(figure.subplots()), np.arange(len(table)), table["ratio"]
    ax.barh(positions, ratio - 1, 0.6, left=1, color=np.where(ratio >= 1, BLUE, ORANGE))
    ax.plot(table["target"], positions, "k|", markersize=14, label="target")
    ax.axvline(1, color=GREY, linewidth=0.8)
    ax.set_xscale("log")
    ax.set_xlabel("the baseline's time over granjax's")
    ax.set_yticks(positions, table["work"] + " (" + table["baseline"] + ")")
    ax.secondary_yaxis("right").set_yticks(positions, [f"{value:,.2f}×" for value in ratio])
    ax.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
    ax.xaxis.set_major_formatter("{x:g}")
    ax.invert_yaxis()
    figure.legend(loc="outside lower left", frameon=False)
    return figure
