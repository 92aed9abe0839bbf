import gzip

import pandas as pd
import pytest

from experiments import suite_conversions as conversions


@pytest.fixture
def write_files(tmp_path):
    def write_texts(*texts):
        paths = [tmp_path / f"source{index}" for index in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode())
        return paths

    return write_texts


def test_split_indices_are_stable_across_numpy_versions():
    training, test = conversions.split_indices(1700)
    assert (len(training), test[:3].tolist(), test[-2:].tolist()) == (1360, [1, 3, 4], [1670, 1695])
    assert sorted([*training, *test]) == list(range(1700))


def test_word_counts_keep_published_split_and_rows_without_labels_or_features(write_files):
    header = "% comment\r\n@relation r\r\n@attribute a {0,1}\r\n\r\n@data\r\n"
    paths = write_files(header + "{0 2,2 1,3 1}\r\n{1 1}\r\n{3 1}\r\n{}", header + "0,3,1,0\r\n")
    assert conversions.convert_word_counts(
        *paths, feature_indices=range(2), label_indices=range(2, 4)
    ) == ("4 2 2\n0,1 0:2\n 1:1\n1 \n \n", "1 2 2\n0 1:3\n")


def test_word_counts_split_one_file_with_labels_first(write_files):
    assert conversions.convert_word_counts(
        *write_files("@data\n{0 1,2 1}\n{1 1,3 5}\n"),
        feature_indices=range(2, 4),
        label_indices=range(2),
    ) == ("1 2 2\n0 0:1\n", "1 2 2\n1 1:5\n")


def test_mldr_reads_factor_columns_and_omits_derived_columns(tmp_path):
    rdata = pytest.importorskip("rdata")
    columns = {
        "a": [2.0, 0.0],
        "b": pd.Categorical(["1", "3"]),
        "y": [1.0, 0.0],
        "z": [1.0, 1.0],
        ".labelcount": [2.0, 1.0],
    }
    dataset = {
        "dataset": pd.DataFrame(columns),
        "attributesIndexes": pd.Series([1, 2]).to_numpy("int32"),
        "labels": pd.DataFrame({"index": [3.0, 4.0]}),
    }
    rdata.write_rda(tmp_path / "source.rda", {"example": dataset})
    expected = "1 2 2\n0,1 0:2 1:1\n", "1 2 2\n1 1:3\n"
    assert conversions.convert_mldr(tmp_path / "source.rda") == expected


def test_goemotions_appends_development_rows_to_training(write_files):
    paths = write_files("joy\nfear", '"a ""b"""\t0,1\tid\n', "NA\t1\tid\n", "c \t0\tid\n")
    expected = 'text,tags\n"a ""b""",joy|fear\nNA,fear\n', "text,tags\nc ,joy\n"
    assert conversions.convert_goemotions(*paths) == expected


def test_cooking_keeps_spaces_and_holds_out_last_rows(write_files):
    paths = write_files("__label__a __label__b One  two \n" + "__label__c Three\n" * 3000)
    expected = "text,tags\nOne  two ,a|b\n", "text,tags\n" + "Three,c\n" * 3000
    assert conversions.convert_cooking(*paths) == expected


def test_netflix_joins_title_and_description(write_files):
    paths = write_files('title,listed_in,description\n1922,"A, B",One\nNA,C,"Two\r\nlines"\n')
    expected = "text,tags\n1922. One,A|B\n", 'text,tags\n"NA. Two\nlines",C\n'
    assert conversions.convert_netflix(*paths) == expected


def test_disasters_tags_are_columns_from_related_to_direct_report(write_files):
    header = "id,message,related,food,direct_report,actionable_haiti\n"
    paths = write_files(header + "1,One,1,0,1,1\n", header + "1,Two,0,0,0,NULL\n")
    expected = "text,tags\nOne,related|direct_report\n", "text,tags\nTwo,\n"
    assert conversions.convert_disasters(*paths) == expected


def test_tox21_drops_invalid_molecules_and_marks_unknown_labels(write_files):
    pytest.importorskip("rdkit")
    training, test = conversions.convert_tox21(*write_files("smiles,a,b\nC,1,\nC1C,1,1\nC,0,0\n"))
    assert training.startswith("@relation 'tox21: -C 2'\n@attribute a {0,1}\n")
    assert training.endswith("@attribute morgan2047 numeric\n@data\n{0 1,1 ?,1266 1}\n")
    assert test.endswith("@data\n{1266 1}\n")


def test_adult_removes_comment_label_period_and_missing_marker(write_files):
    row = "1, ?, " + "x, " * 12 + ">50K"
    training, test = conversions.convert_adult(*write_files(f"{row}\n\n", f"|comment\n{row}.\n"))
    assert training == test and test.endswith(",income\n1,," + "x," * 12 + ">50K\n")


def test_electricity_rounds_to_six_digits(write_files):
    paths = write_files("a,class\n0.12345599999999,1\n1.0,0\n")
    assert conversions.convert_electricity(*paths) == ("a,class\n0.123456,1\n", "a,class\n1,0\n")


@pytest.mark.parametrize("rows", ["a\ttarget\n5\t2\n6\t1\n", "class\ta\n1\t5.0\n0\t6.0\n"])
def test_letter_maps_class_codes_to_letters(rows, tmp_path):
    path = tmp_path / "letter.tsv.gz"
    path.write_bytes(gzip.compress(rows.encode()))
    assert conversions.convert_letter(path) == ("a,letter\n5,B\n", "a,letter\n6,A\n")


def test_flu_shot_joins_labels_by_id(write_files):
    paths = write_files(
        "unique_id,a,h1n1_vaccine\n0,,0\n1,2,1\n", "id,h1n1_vaccine,b\n1,1,0\n0,0,1\n"
    )
    header = "unique_id,a,y_h1n1_vaccine,y_b\n"
    assert conversions.convert_flu_shot(*paths) == (header + "0,,0,1\n", header + "1,2,1,0\n")


def test_myocardial_drops_label_sum_and_binarizes_death(write_files):
    paths = write_files("ID,AGE,FIBR_PREDS,LET_IS,SUM\n1,70.0,1,6,1\n2,,0,0,0\n")
    header = "ID,AGE,y_FIBR_PREDS,y_LET_IS\n"
    assert conversions.convert_myocardial(*paths) == (header + "1,70,1,1\n", header + "2,,0,0\n")


def test_cellcycle_labels_include_ancestors(write_files):
    header = "@ATTRIBUTE a numeric\n@ATTRIBUTE class hierarchical 01,01/02,02\n\n@DATA\n"
    paths = write_files(header + "0.50,01/02\n", header + "?,02\n", header + "-1,01@02\n")
    columns = "a,y_01,y_01.02,y_02\n"
    expected = columns + "0.5,1,1,0\n,0,0,1\n", columns + "-1,1,0,1\n"
    assert conversions.convert_cellcycle(*paths) == expected
