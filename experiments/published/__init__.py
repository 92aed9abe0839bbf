"""The figures that Bello et al. (2020) and Carneros et al. (2012) print in their tables."""

from pathlib import Path

import pandas as pd

BELLO = pd.read_csv(Path(__file__).with_name("bello2020.csv"), index_col="dataset")
# Each task is one output column of a PROBEN1 file, counted from 0, against the rest.
CARNEROS = pd.read_csv(Path(__file__).with_name("carneros2012.csv"), index_col="task")
