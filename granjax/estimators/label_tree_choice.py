"""Decides whether `PooledClassifier` fits label trees or the flat model."""

from granjax._utils.limits import MAX_DENSE_CELLS, MAX_FLAT_LABELS, check_limit
from granjax.classifier.config import PooledConfig
from granjax.data.features import FeatureLayout
from granjax.features.columns import Columns

MIN_TREE_LABELS = 4096  # with fewer, the flat model is fast enough
_FLAT_SETTINGS = [
    "association",
    "granules",
    "direct_path",
    "network",
    "loss",
    "optimizer",
    "feature_layers",
    "label_layers",
    "hidden_sizes",
    "decoder_sizes",
]


def may_fit_label_tree(config: PooledConfig, label_count: int, distributed: bool) -> bool:
    """Decides as far as the settings and `label_count` do. Raises if they contradict each other."""
    defaults = PooledConfig()
    conflicts = ["distributed=True"] * distributed + [
        f"a custom {name}"
        for name in _FLAT_SETTINGS
        if getattr(config, name) != getattr(defaults, name)
    ]
    if config.label_tree:
        if conflicts:
            raise ValueError(f"a label tree does not support {conflicts[0]}; pass label_tree=False")
        return True
    if config.label_tree is None and not conflicts and label_count >= MIN_TREE_LABELS:
        return True
    obstacle = conflicts[0] if conflicts else "label_tree=False"
    remedy = f"more need a label tree, which {obstacle} excludes"
    check_limit(label_count, MAX_FLAT_LABELS, "labels", remedy)
    return False


def should_fit_label_tree(
    config: PooledConfig, layout: FeatureLayout, x: Columns, label_count: int
) -> bool:
    """Completes `may_fit_label_tree`. A tree is linear, and so suits sparse features."""
    row_count, numeric_count = x.numbers.shape
    n_ramps = config.resolve_sizes(row_count, numeric_count, x.n_features, label_count).n_ramps
    cell_count = max(x.count_coefficients(n_ramps or 0, label_count), row_count * label_count)
    is_past_limits = label_count > MAX_FLAT_LABELS or cell_count > MAX_DENSE_CELLS
    is_sparse = bool(layout.vocabularies) or 2 * x.count_column_count > x.n_features
    return bool(config.label_tree) or is_sparse or is_past_limits
