"""The benchmarks of `experiments.speed`: granjax's interfaces and their baselines."""

# Each module registers its cases.
from experiments.timed import discretizing, fitting, pooling, predicting, reading  # noqa: F401
