# The public names. `__init__.py` loads them lazily from this list.

from ._utils.sparse import SparseBatch as SparseBatch
from .classifier.attribution import explain_pooled as explain_pooled
from .classifier.config import PooledConfig as PooledConfig
from .classifier.fit import FitInfo as FitInfo, fit_pooled as fit_pooled
from .classifier.model import PooledModel as PooledModel, predict_pooled as predict_pooled
from .data.dataset import Dataset as Dataset, read_dataset as read_dataset
from .discretization.caim import caim_cuts as caim_cuts, caim_intervals as caim_intervals
from .discretization.cmantec import (
    CMantec as CMantec,
    CMantecOptions as CMantecOptions,
    cmantec_predict as cmantec_predict,
    fit_cmantec as fit_cmantec,
)
from .discretization.complexity import (
    generalization_complexity as generalization_complexity,
    truth_table_complexity as truth_table_complexity,
)
from .discretization.elm.fitting import elm_error_curve as elm_error_curve, fit_elm as fit_elm
from .discretization.elm.machine import (
    ELM as ELM,
    elm_decode as elm_decode,
    elm_encode as elm_encode,
)
from .distributed.host_files import host_file as host_file
from .estimators.assessment import assess as assess
from .estimators.caim import CAIMDiscretizer as CAIMDiscretizer
from .estimators.cmantec import CMantecClassifier as CMantecClassifier
from .estimators.elm_classifier import ELMClassifier as ELMClassifier
from .estimators.elm_discretizer import ELMDiscretizer as ELMDiscretizer
from .estimators.elm_regressor import ELMRegressor as ELMRegressor
from .estimators.feature_pooler import FeaturePooler as FeaturePooler
from .estimators.label_errors import find_label_errors as find_label_errors
from .estimators.labels.scoring import scorer as scorer
from .estimators.pooled_classifier import PooledClassifier as PooledClassifier
from .evaluation.metrics import (
    brier_score as brier_score,
    hamming_loss as hamming_loss,
    label_scores as label_scores,
    macro_f1 as macro_f1,
    micro_f1 as micro_f1,
    multilabel_scores as multilabel_scores,
    subset_accuracy as subset_accuracy,
)
from .evaluation.ranking import (
    average_precision as average_precision,
    estimate_propensities as estimate_propensities,
    lrap as lrap,
    ndcg_at_k as ndcg_at_k,
    precision_at_k as precision_at_k,
    propensity_precision_at_k as propensity_precision_at_k,
    recall_at_k as recall_at_k,
    roc_auc as roc_auc,
)
from .evaluation.splits import (
    stratified_folds as stratified_folds,
    stratified_split as stratified_split,
)
from .features.columns import Columns as Columns
from .nn.loss import network_loss as network_loss
from .nn.model import PooledNetwork as PooledNetwork
from .nn.optimizer import TrainingOptions as TrainingOptions
from .nn.pooling import (
    AssociationPooling as AssociationPooling,
    BidirectionalNetwork as BidirectionalNetwork,
)
from .nn.training import train_network as train_network
from .pooling.aggregation import pool_features as pool_features, pool_labels as pool_labels
from .pooling.association import gse_matrix as gse_matrix, pearson_matrix as pearson_matrix
from .pooling.entropy import (
    covering_entropy as covering_entropy,
    partition_entropy as partition_entropy,
    similarity_covering as similarity_covering,
)
from .pooling.hierarchy import (
    FactoredAssociation as FactoredAssociation,
    Hierarchy as Hierarchy,
    build_hierarchy as build_hierarchy,
)
from .pooling.relevance import relevance_matrix as relevance_matrix
from .report.curves import plot_error_curve as plot_error_curve, plot_training as plot_training
from .report.cuts import plot_cuts as plot_cuts
from .report.pools import plot_association as plot_association, plot_pools as plot_pools
from .serialization.files import load as load, save as save
from .serialization.onnx.export import to_onnx as to_onnx
from .serialization.pickles import convert_pickle as convert_pickle

__version__: str
