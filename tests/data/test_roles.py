"""Ids, weights, groups, dropped columns and requested column types."""

import pytest

TEXT = "key,zip,w,ward,a,y,leak\n007,01234,2,n,.5,1,1\n7,1234,0.5,,1.5,0,0\n1e3,01234,1,n,2.5,1,1\n"
ROLES = {"id": "key", "weights": "w", "groups": "ward", "drop": "le*"}


def test_metadata_columns_are_not_features_and_follow_row_selection(read):
    data = read("x.csv", TEXT, -1, **ROLES)
    assert (data.feature_names, data.label_names) == (["zip", "a"], ["y"])
    assert data.groups[0] == data.groups[2] != data.groups[1]
    for rows in (data.rows([2, 0]), read("test.csv", TEXT, like=data).rows([2, 0])):
        assert (rows.ids["key"].tolist(), rows.weights.tolist()) == (["1e3", "007"], [1, 2])


def test_test_file_may_omit_metadata_columns(read):
    test = read("test.csv", "a,zip,y\n.5,12,1\n", like=read("x.csv", TEXT, "y", **ROLES))
    assert (test.feature_names, test.ids, test.weights) == (["zip", "a"], None, None)


def test_requested_category_preserves_leading_zeros(read):
    data = read("x.csv", TEXT, "y", kinds={"zip": "category"})
    assert data.x["zip"].tolist() == ["01234", "1234", "01234"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id": "y"}, "'y' is in both --labels and --id"),
        ({"drop": "nothing"}, "check --drop"),
        ({"weights": "ward"}, "line 2, 'ward': a weight must be"),
        ({"groups": "w*"}, "--groups takes one column"),
        ({"kinds": {"y": "text"}}, "a label column can be tags or category"),
        ({"kinds": {"zip": "colour"}}, "'colour' is not a valid kind"),
    ],
)
def test_invalid_role_or_column_type_raises(read, options, message):
    with pytest.raises(ValueError, match=message):
        read("x.csv", TEXT, "y", **options)
