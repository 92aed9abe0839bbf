"""The suite's sources on GitHub. They belong to their authors, whom docs/suite.md credits."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from experiments import suite_conversions as conversions


class Source(NamedTuple):
    files: list[str]  # each is "owner/repository/commit/path"
    convert: Callable[..., conversions.SplitTexts]  # takes a local path for each of `files`
    sha256: str  # of the converted training file followed by the test file, both uncompressed
    file_format: str
    labels: str | None = None  # the `labels` argument of `read_dataset`


def _pin_files(repository: str, commit: str, *paths: str) -> list[str]:
    return [f"{repository}/{commit}/{path}" for path in paths]


SOURCES = {
    "delicious": Source(
        _pin_files(
            "tsoumakas/mulan",
            "43f6389095ad71984264db4387a8074b22bc7d4a",
            "data/multi-label/delicious/delicious-train.arff",
            "data/multi-label/delicious/delicious-test.arff",
        ),
        partial(
            conversions.convert_word_counts,
            feature_indices=range(500),
            label_indices=range(500, 1483),
        ),
        "56e562da773dac3068ca0eccac632637b2b9090c9468da01facc5b1939ed7d14",
        "svm",
    ),
    "ohsumed": Source(
        _pin_files(
            "eldarfin/LD3-Label-Dependency-Drift-Detector",
            "47098a2878ebf71758e58bec288a8ba8ed54d387",
            "datasets/OHSUMED-F.arff",
        ),
        partial(
            conversions.convert_word_counts,
            feature_indices=range(23, 1025),
            label_indices=range(23),
        ),
        "198b981e2ab09e8531af4870015230ee8ba59c7cb13a9906392ed4128de05c0d",
        "svm",
    ),
    "tmc2007": Source(
        _pin_files(
            "tsoumakas/mulan",
            "925c4bc85b1b7a7f238e05b921a4d621f1524bc3",
            "data/multi-label/tmc2007-500/tmc2007-500-train.arff",
        )
        + _pin_files(
            "tsoumakas/mulan",
            "1531119649de9c7ffec8e3009c649e5985d76c21",
            "data/multi-label/tmc2007/tmc2007-500-test.arff",
        ),
        partial(
            conversions.convert_word_counts,
            feature_indices=range(500),
            label_indices=range(500, 522),
        ),
        "14f19d3308088ff2f750f7958a8a76558f58eb4c9ac6aee62e04da99609b42ff",
        "svm",
    ),
    "yahoo_arts": Source(
        _pin_files(
            "fcharte/mldr.datasets",
            "46388b893fb7505958e03ac6976ae550ca705831",
            "additional-data/yahoo_arts.rda",
        ),
        conversions.convert_mldr,
        "4cb2a036bd861a4764c1711932af16beefbcc986c882a0e197d33ae90954b1e1",
        "svm",
    ),
    "goemotions": Source(
        _pin_files(
            "google-research/google-research",
            "018cbe7892d848bc871d482fd2868089037e375f",
            "goemotions/data/emotions.txt",
        )
        + _pin_files(
            "google-research/google-research",
            "2adf640a14f11025ae5a9d0ec493b78530d276d3",
            "goemotions/data/train.tsv",
            "goemotions/data/dev.tsv",
        )
        + _pin_files(
            "google-research/google-research",
            "b91598b43297db06cca27a29fe2d0442dffea029",
            "goemotions/data/test.tsv",
        ),
        conversions.convert_goemotions,
        "333c4e24e31c6860852937dca2d94b520d3d6bfbba97268c07e2bd0d13126314",
        "csv",
        "tags",
    ),
    "cooking": Source(
        _pin_files(
            "sumanp/text-classification-fastText",
            "fd43f3668b06f806abfb5d1fecd7922c6f4f12cb",
            "cooking.stackexchange.txt",
        ),
        conversions.convert_cooking,
        "980b9f7d4ae87015cc6f95774236a59f227fde886dace15cc05fbb64c3c3f39f",
        "csv",
        "tags",
    ),
    "netflix": Source(
        _pin_files(
            "108ABHINAV/netflix_sql_project",
            "e8f60fedfb6b7e4d86b6096f2b1d08aef16e4eea",
            "netflix_titles.csv",
        ),
        conversions.convert_netflix,
        "6f435b01fcc3b1c87b5430985877c7cb7341312d2cf63796bd22fa8cff3e009f",
        "csv",
        "tags",
    ),
    "disasters": Source(
        _pin_files(
            "rmunro/disaster_response_messages",
            "d24c69576fb1a2eca0bf6051486aa5b182d33a2b",
            "disaster_response_validation.csv",
            "disaster_response_test.csv",
        ),
        conversions.convert_disasters,
        "804b2008a678916a3274c41d5aef37c2dc4d77d96aef18bb7a1f58db07a62392",
        "csv",
        "tags",
    ),
    "tox21": Source(
        _pin_files(
            "chemprop/chemprop", "b83635bcddaddcdb91d453128edec9f2be0d25cf", "data/tox21.csv"
        ),
        conversions.convert_tox21,
        "6e10b6f7a6e7e752680a3828e06bf88d0642a4f3b9763e85fb699704e2facd29",
        "arff",
    ),
    "adult": Source(
        _pin_files(
            "jbrownlee/Datasets",
            "d20fcb6402ae34e653d4513b00f39257bb37ed7f",
            "adult-train.csv",
            "adult-test.csv",
        ),
        conversions.convert_adult,
        "912ccdd52cd43d63a987d55219596e7222a374cd6b735e53a144262340147505",
        "csv",
        "income",
    ),
    "electricity": Source(
        _pin_files(
            "scikit-multiflow/streaming-datasets",
            "279075ba8affbf4179648560562b4582b1199463",
            "elec.csv",
        ),
        conversions.convert_electricity,
        "6eba4773db1dafe24f311b4c4c9548b783f50c94486a016a0578bba17ee8c797",
        "csv",
        "class",
    ),
    "letter": Source(
        _pin_files(
            "EpistasisLab/pmlb",
            "01b776de80d983c140b66d11eef9c731c897a2ba",
            "datasets/classification/letter/letter.tsv.gz",
        ),
        conversions.convert_letter,
        "faf7e9a331b480b4c4c0bf49574383ea27f14f6f1a73cb244ffb4a1d5590bc07",
        "csv",
        "letter",
    ),
    "flu_shot": Source(
        _pin_files(
            "Premalatha-success/Datasets",
            "7cc6ae0d192ed56de68f06820e621bce75194d83",
            "h1n1_vaccine_prediction.csv",
        )
        + _pin_files(
            "adalseno/Flu-Shot-Learning-Predict-H1N1-and-Seasonal-Flu-Vaccines",
            "b1b562186692e56a3217c24a321042bec0d4ea60",
            "training_set_labels.csv",
        ),
        conversions.convert_flu_shot,
        "a2ebd67d02eed7cc22204de8261165dde5b4e4d57ab3ef3ae8157e81a87e235b",
        "csv",
        "y_*",
    ),
    "myocardial": Source(
        _pin_files(
            "danghaidang04/Myocardial_Infraction_Complications_Analysis",
            "fd8d9134760464d89366015ea1a865c84d30bf36",
            "MI.csv",
        ),
        conversions.convert_myocardial,
        "56ee6176501dd3c16ccf7fda52dd746dbd2efb20a8d0fcb1da10248a11935e15",
        "csv",
        "y_*",
    ),
    "cellcycle": Source(
        _pin_files(
            "EGiunchiglia/C-HMCNN",
            "06d35feab7067756e288c3b0f3e570a8fb7c99d5",
            "HMC_data/datasets_FUN/cellcycle_FUN/cellcycle_FUN.train.arff",
            "HMC_data/datasets_FUN/cellcycle_FUN/cellcycle_FUN.valid.arff",
            "HMC_data/datasets_FUN/cellcycle_FUN/cellcycle_FUN.test.arff",
        ),
        conversions.convert_cellcycle,
        "340b8394f4f32a5f5e71cf75cd567c0c3aacd4223493c6a2a757ccb325960fab",
        "csv",
        "y_*",
    ),
}


def get_split_paths(directory: Path, name: str) -> list[Path]:
    """Returns the paths of the converted training file and test file in `directory`."""
    file_format = SOURCES[name].file_format
    return [directory / f"{name}-{split}.{file_format}.gz" for split in ("train", "test")]
