"""One self-contained HTML page about a fitted model."""

import base64
import dataclasses
import functools
import io
import os
import textwrap
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from granjax import __version__
from granjax._utils.atomic_files import stage_file
from granjax.data.dataset import Dataset
from granjax.data.text import open_file
from granjax.estimators.assessment import Assessment, compute_outcomes
from granjax.report.curves import (
    plot_calibration,
    plot_error_curve,
    plot_threshold_sweep,
    plot_training,
)
from granjax.report.cuts import MAX_PLOTTED_COLUMNS, find_column_cuts, plot_cuts
from granjax.report.decisions import SparseOutcomes, find_confusions, sweep_thresholds
from granjax.report.label_tree import build_tree_section
from granjax.report.pools import find_plotted_associations, plot_association
from granjax.report.sections import (
    EvaluationData,
    build_explained_rows,
    build_label_cards,
    build_pool_cards,
    build_score_rows,
    find_redundant_class,
    group_columns,
    has_two_classes,
)
from granjax.report.summary import describe_model, get_label_noun

_MAX_LABELS = 1000  # in the table of scores
# The curves and the explained rows come from a sample of the test rows.
_MAX_EVALUATION_ROWS, _MAX_EVALUATION_CELLS = 20_000, 2**23
_TREE_CELLS_PER_ROW = 1024  # a bound on the labels in the beams
_MAX_SETTING_LENGTH = 200  # a threshold may have a value for each label
_PLOTTED_THRESHOLDS, _LISTED_THRESHOLDS = (np.arange(1, 100) / 100).tolist(), slice(9, None, 10)
# Above this a column loses over half its variance, which one well-placed cut would avoid.
_MAX_ACCEPTABLE_ERROR = 0.5**0.5
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("granjax.report", ""),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)


def _render_figure(
    plot: Callable[..., Any], size: tuple[float, float] = (4.6, 3.3)
) -> dict[str, str]:
    figure, png = Figure(figsize=size, dpi=150, layout="constrained"), io.BytesIO()
    with warnings.catch_warnings():
        # The tables show every name, whatever glyphs matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph")
        title = plot(ax=figure.add_subplot()).get_title()
        figure.savefig(png, format="png", metadata={"Software": None})
    return {"title": title, "png": base64.b64encode(png.getvalue()).decode()}


def _render_template(template: str, source: str, **values: Any) -> str:
    page = _TEMPLATES.get_template(template)
    return page.render(title=Path(source).name, version=__version__, **values)


def sample_evaluation_data(model: Any, test: Dataset) -> EvaluationData:
    """Predicts evenly spaced rows of `test`, and keeps those with a known label."""
    cells_per_row = _TREE_CELLS_PER_ROW if model.config_.label_tree else len(model.label_names_)
    max_rows = min(_MAX_EVALUATION_ROWS, 1 + _MAX_EVALUATION_CELLS // cells_per_row)
    test = test.rows(slice(None, None, -(-test.features.row_count // max_rows)))
    outcomes = compute_outcomes(model, test.features, test.y, test.label_names)
    rows = np.flatnonzero(~outcomes.is_unknown_row)
    table = dataclasses.replace(test.features.select_rows(rows), names=model.input_names_)
    return EvaluationData(model, table, SparseOutcomes.from_known_rows(outcomes))


def _build_threshold_section(evaluation: EvaluationData) -> dict[str, Any] | None:
    """Returns None for three classes or more, which have no threshold."""
    model, _, outcomes = evaluation
    threshold: float | None
    if has_two_classes(model):
        y_true, probabilities, predicted = (matrix[:, [1]] for matrix in outcomes[:3])
        outcomes = SparseOutcomes(y_true, probabilities, predicted, outcomes.names[1:2])
        threshold = 0.5 if model.class_threshold_ is None else model.class_threshold_
    elif model.multilabel_:
        threshold = None if np.ndim(model.threshold_) else float(model.threshold_)
    else:
        return None
    sweep = sweep_thresholds(outcomes, _PLOTTED_THRESHOLDS)
    plot = functools.partial(plot_threshold_sweep, sweep, threshold)
    return {
        "label": outcomes.names[0] if len(outcomes.names) == 1 else None,
        "rows": sweep.iloc[_LISTED_THRESHOLDS].itertuples(),
        "figures": [_render_figure(plot, (5.5, 3.6))],
    }


def _build_pool_sections(model: Any) -> dict[str, Any]:
    """Returns the label tree, or else the cards and the heat maps of the pools."""
    if model.config_.label_tree:
        return {"tree": build_tree_section(model), "pools": {}, "associations": []}
    sections = {of: build_pool_cards(model, of) for of in ("features", "labels")}
    if model.encoder_.vocabularies and not sections["features"]["cards"]:
        del sections["features"]
    associations = [
        _render_figure(functools.partial(plot_association, model, of), (7.4, 6.8))
        for of in sections
        if find_plotted_associations(model, of).sum() > 2
    ]
    return {"tree": None, "pools": sections, "associations": associations}


def _select_listed_labels(model: Any, result: Assessment) -> pd.DataFrame:
    """Returns the per-label scores by descending support; of two classes, the rarer's."""
    by_label = result.by_label[result.by_label.index != find_redundant_class(model)]
    return by_label.sort_values("support", ascending=False, kind="stable")[:_MAX_LABELS]


def render_classifier_page(
    model: Any,
    result: Assessment,
    source: str,
    note: str,
    test: Dataset,
    evaluation_model: Any = None,
) -> str:
    """Returns a classifier's report as HTML. `note` says which rows `result` was measured on.

    `test` holds rows that `evaluation_model`, by default `model`, was not fitted on.
    """
    evaluation = sample_evaluation_data(evaluation_model or model, test)
    curves = [functools.partial(plot_calibration, *evaluation.outcomes.list_scored_cells())]
    if not model.config_.label_tree and model.model_.network is not None:
        curves.append(functools.partial(plot_training, model))
    return _render_template(
        "classifier.html.jinja",
        source,
        summary=describe_model(model, None if evaluation_model else result.labels_per_row),
        noun=get_label_noun(model),
        note=note,
        scores=build_score_rows(result),
        labels=_select_listed_labels(model, result).itertuples(),
        has_unlisted_labels=len(result.by_label) > _MAX_LABELS,
        thresholds=_build_threshold_section(evaluation),
        confusions=find_confusions(evaluation.outcomes) if len(model.label_names_) > 1 else None,
        label_count=len(model.label_names_),
        columns=group_columns(model),
        cards=build_label_cards(model, evaluation),
        curves=[_render_figure(plot, (5.5, 3.6)) for plot in curves],
        explained=build_explained_rows(evaluation),
        **_build_pool_sections(model),
        settings={
            name: textwrap.shorten(str(value), _MAX_SETTING_LENGTH, placeholder="…")
            for name, value in model.get_params().items()
        },
    )


def _list_column_errors(model: Any) -> list[tuple[str, float, bool]]:
    """Returns each used column's name, error and whether that is too high, worst first."""
    errors = getattr(model, "column_errors_", np.zeros(0))
    order = [index for index in np.argsort(-errors, stable=True) if not np.isnan(errors[index])]
    return [
        (model.input_names_[index], errors[index], errors[index] > _MAX_ACCEPTABLE_ERROR)
        for index in order
    ]


def render_discretizer_page(model: Any, X: Any, source: str) -> str:
    cuts, names = find_column_cuts(model), model.get_feature_names_out()
    is_elm = hasattr(model, "elm_")
    summary = f"{model.n_features_in_:,} columns as {len(names):,} bits"
    height = 0.9 + 0.3 * min(len(cuts), MAX_PLOTTED_COLUMNS)
    has_cuts = any(column.cuts for column in cuts)
    return _render_template(
        "discretizer.html.jinja",
        source,
        summary=f"{summary}, with an error of {model.error_:.3g}" if is_elm else summary,
        curves=[_render_figure(functools.partial(plot_error_curve, model), (6, 3.4))]
        if is_elm
        else [],
        cut_figures=[_render_figure(functools.partial(plot_cuts, model, X), (9, height))]
        if has_cuts
        else [],
        errors=_list_column_errors(model),
        cuts=[(column.name, column.format_cuts()) for column in cuts if column.cuts],
        oblique=list(names[model.predicates_.is_sum]) if is_elm else [],
        settings=model.get_params(),
    )


def write_page(page: str, path: str | os.PathLike[str]) -> None:
    with (
        stage_file(path) as temporary_path,
        open_file(temporary_path, "wt", encoding="utf-8") as file,
    ):
        file.write(page)
