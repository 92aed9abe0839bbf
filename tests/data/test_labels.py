"""Label names and class values are preserved."""

import pytest


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1,3 1:1\n2 1:2\n", ["label1", "label2", "label3"]),
        ("1 3 2:1 1:1\n2 1:2\n", ["label1", "label2", "label3"]),
        ("1, 3 qid:4 1:1\n2.0 qid:4 1:2\n", ["label1", "label2", "label3"]),
        ("2 1 3\n1,3 0:1\n2 0:2\n", ["label1", "label2", "label3"]),
        ("5,100 1:1\n20 1:2\n", ["label5", "label20", "label100"]),
        ("ant,cow 1:1\nbee 1:2\n", ["ant", "bee", "cow"]),
        (f"1,{2**53 + 1} 1:1\n{2**53} 1:2\n", ["label1", f"label{2**53}", f"label{2**53 + 1}"]),
    ],
)
def test_libsvm_labels_are_those_in_the_file(read, text, names):
    data = read("x.txt", text)
    assert (data.label_names, data.y.tolist()) == (names, [[1, 0, 1], [0, 1, 0]])


def test_libsvm_test_file_appends_unseen_labels(read):
    test = read("test.svm", "0,2 1:1\n", like=read("train.svm", "1 1:1\n2 1:2\n"))
    assert (test.label_names, test.y.tolist()) == (["label1", "label2", "label0"], [[0, 1, 1]])


@pytest.mark.parametrize(("label", "expected"), [("+1", 1), ("-1", 0)])
def test_libsvm_test_file_may_have_one_of_two_classes(read, label, expected):
    test = read("test.svm", f"{label} 1:1\n", like=read("train.svm", "-1 1:1\n+1 1:2\n"))
    assert (test.label_names, test.y.tolist()) == (["class"], [[expected]])


def test_libsvm_row_may_be_one_space(read):
    assert read("x.svm", "1 1:1\n \n\n1 1:2\n").y.tolist() == [[1], [0], [1]]


@pytest.mark.parametrize("row", ["1 1:2 3", "The end", "1;2 1:2", "? 1:2"])
def test_invalid_libsvm_field_raises_with_line_number(read, row):
    with pytest.raises(ValueError, match="line 2"):
        read("x.svm", f"1 1:1\n{row}\n")


@pytest.mark.parametrize(
    "classes",
    [
        ["007", "7"],
        ["01", "1"],
        ["F", "N"],
        ["T", "N"],
        [str(2**53), str(2**53 + 1)],
        ["2024-01-01", "2024-02-01"],
        [3, 7],
    ],
)
def test_classes_are_kept_as_written_in_training_and_test_files(read, classes):
    data = read("x.csv", "a,y\n1.5,{}\n2.5,{}\n".format(*classes), "y")
    assert data.y.tolist() == classes
    assert read("test.csv", f"a,y\n1.5,{classes[1]}\n", like=data).y.tolist() == classes[1:]


@pytest.mark.parametrize(("no", "yes"), ["FT", "nY", ("N", "yes")])
def test_initials_of_one_boolean_family_are_binary_labels(read, no, yes):
    assert read("x.csv", f"a,y\n1.5,{no}\n2.5,{yes}\n", "y").y.tolist() == [[0], [1]]


def test_initials_of_two_boolean_families_raise(read):
    with pytest.raises(ValueError, match="label 'z' has the value 'F'"):
        read("x.csv", "a,y,z\n1.5,1,F\n2.5,0,N\n", "y,z")
