"""Bits of ordinary tables: outliers, gaps, dates, labels, and names that are true."""

import re

import numpy as np
import pandas as pd
import pytest

import granjax
from granjax import CAIMDiscretizer, CMantecClassifier, ELMDiscretizer

N = 2000


def people(seed=0):
    rng = np.random.default_rng(seed)
    columns = {"age": rng.integers(18, 90, N), "height": rng.normal(170, 9, N), "u": rng.random(N)}
    return pd.DataFrame(columns, dtype=float)


def with_ages(x, ages):
    x = x.copy()
    x.loc[: len(ages) - 1, "age"] = ages
    return x


def round_trip(model, x):
    return pd.DataFrame(model.inverse_transform(model.transform(x)), columns=x.columns)


OUTLIERS = [[9999], [999_999_999], [-1e12], [9999, 5000, 120_000, 700], [-999] * 200]


@pytest.mark.parametrize("ages", OUTLIERS, ids=lambda ages: f"{len(ages)}×{ages[0]}")
@pytest.mark.parametrize("settings", [{}, {"n_bits": 24}, {"max_error": 0.03}], ids=str)
def test_outliers_leave_the_other_rows_coded_about_as_well(ages, settings):
    def errors(x):
        model = ELMDiscretizer(**settings).fit(x)
        return (round_trip(model, x) - x)[len(ages) :].pow(2).mean() ** 0.5

    assert (errors(with_ages(people(), ages)) < 1.6 * errors(people())).all()


@pytest.mark.parametrize("ages", OUTLIERS, ids=lambda ages: f"{len(ages)}×{ages[0]}")
def test_cmantec_classifies_the_other_rows_despite_outliers(ages):
    x, new = people(), people(1)
    model = CMantecClassifier().fit(with_ages(x, ages), x["age"] > 50)
    assert model.score(new, new["age"] > 50) > 0.97


def test_a_log_normal_column_is_cut_where_its_rows_are(rng):
    x = people().assign(income=np.exp(rng.normal(10, 1.5, N)))
    model = ELMDiscretizer().fit(x)
    assert round_trip(model, x)["income"].corr(x["income"], "spearman") > 0.9
    rich = x["income"] > x["income"].median()
    assert CMantecClassifier().fit(x, rich).score(x, rich) > 0.97


@pytest.mark.parametrize("settings", [{"n_bits": 14}, {"max_error": 0.02}], ids=str)
def test_the_error_and_its_curve_stay_on_the_min_max_scale(rng, settings):
    x = with_ages(people(), [9999]).assign(income=np.exp(rng.normal(10, 1.5, N)))
    model, ranges = ELMDiscretizer(**settings).fit(x), x.max() - x.min()
    misses = ((round_trip(model, x) - x) / ranges).to_numpy()
    assert model.error_ == pytest.approx(np.mean(misses**2) ** 0.5, rel=1e-3)
    assert model.error_curve_[0] == pytest.approx((x / ranges).var().mean() ** 0.5, rel=0.01)
    assert model.error_curve_[-2] > settings.get("max_error", model.error_) >= model.error_


def test_column_errors_show_what_min_max_scaling_loses():
    x = with_ages(people(), [9999]).assign(same=1.0, id=np.arange(N))
    greedy, paper = (ELMDiscretizer(30, units=units).fit(x) for units in ("greedy", "random"))
    assert (greedy.column_errors_[:3] < 0.2).all() and paper.column_errors_[0] > 0.9
    np.testing.assert_array_equal(greedy.column_errors_[3:], [0, np.nan])


def mixed(n, seed):
    rng = np.random.default_rng(seed)
    place, start = rng.normal(size=n), 1.7e9 + rng.integers(0, 10**7, n)
    x = pd.DataFrame(
        {
            "lat": (48.85 + 0.1 * place + 0.004 * rng.normal(size=n)).round(4),
            "lon": (2.35 + 0.1 * place + 0.004 * rng.normal(size=n)).round(4),
            "start": start,
            "end": pd.to_datetime(start + rng.integers(0, 10**5, n), unit="s"),
            "income": np.exp(rng.normal(10, 2, n)),
            "tiny": 1e-9 * rng.normal(size=n),
            "day": pd.to_datetime("2025-03-01") + pd.to_timedelta(rng.integers(0, 40, n), "D"),
            "colour": rng.choice(["red", "green", "blue"], n),
            "ok": rng.choice(["no", "yes"], n),
            "sex": rng.choice(["f", "m"], n),
        }
    )
    gappy = ["income", "tiny", "day", "colour", "ok"]
    x[gappy] = x[gappy].mask(rng.random((n, len(gappy))) < [0.3, 0.01, 0.1, 0.1, 0.1])
    return x


def read_as_a_test(name, x, rows):
    if match := re.fullmatch(r"(\w+)=([\w?]+)", name):
        return x[match[1]].isna() if match[2] == "?" else x[match[1]] == match[2]
    name = re.sub(r"\d{4}-\d\d-\d\d(T[\d:.]+)?", r"Timestamp('\g<0>')", name)
    code = compile(name, "name", "eval")
    return [eval(code, {"Timestamp": pd.Timestamp}, row) for row in rows]


class Gap(float):
    """NaN, also where a date is expected."""

    def timestamp(self):
        return self

    def __ge__(self, other):
        return False

    __gt__ = __le__ = __lt__ = __ge__


def assert_names_are_true(model, x):
    gap = Gap("nan")
    rows = [{k: gap if pd.isna(v) else v for k, v in row.items()} for row in x.to_dict("records")]
    for name, bits in zip(model.get_feature_names_out(), model.transform(x).T, strict=True):
        np.testing.assert_array_equal(read_as_a_test(name, x, rows), bits, err_msg=name)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "model",
    [
        ELMDiscretizer(),
        ELMDiscretizer(7),
        ELMDiscretizer(max_error=0.02),
        ELMDiscretizer(12, targets="labels"),
        ELMDiscretizer(12, units="random"),
        CAIMDiscretizer(),
    ],
    ids=repr,
)
def test_a_name_read_as_a_test_on_a_raw_row_gives_its_bit(model, seed):
    x, new = mixed(400, seed), mixed(150, seed + 10)
    model.fit(x, (x["income"] > 2e4) ^ (x["day"].dt.day > 25))
    new.loc[:5, "income"] = [0, -1, 1e30, 1e9, 5, 2e4]
    if getattr(model, "units", "greedy") == "greedy":  # gaps where training had none
        new.loc[6:9, ["lat", "end", "sex"]] = np.nan
    assert_names_are_true(model, pd.concat([x, new], ignore_index=True))


@pytest.mark.parametrize("columns", [["lat", "lon"], ["start", "end"]])
def test_sums_of_close_columns_are_true_python_expressions(columns):
    x = mixed(6000, 0).assign(end=lambda x: (x["end"] - pd.Timestamp(0)).dt.total_seconds())
    x = x[columns]
    model = ELMDiscretizer(16).fit(x[:3000])
    assert "sum" in model.predicates_.kinds
    for name, bits in zip(model.get_feature_names_out(), model.transform(x).T, strict=True):
        np.testing.assert_array_equal(x.eval(name), bits, err_msg=name)


def test_values_on_a_cut_and_just_below_it_follow_its_name():
    x = people()[["height"]]
    model = ELMDiscretizer(8).fit(x)
    cuts = [float(name.removeprefix("height>=")) for name in model.get_feature_names_out()]
    assert_names_are_true(model, pd.DataFrame({"height": [*cuts, *np.nextafter(cuts, 0)]}))


@pytest.mark.parametrize("settings", [{}, {"n_bits": 14}, {"max_error": 0.1}], ids=str)
def test_gaps_have_a_bit_and_come_back_missing(settings):
    x = mixed(600, 0)
    model = ELMDiscretizer(**settings).fit(x)
    gap_bits = {"income!=income", "tiny!=tiny", "day=?", "colour=?", "ok=?"}
    assert gap_bits <= set(model.get_feature_names_out())
    pd.testing.assert_frame_equal(round_trip(model, x).isna(), x.isna())


def test_one_gap_among_many_rows_has_a_bit(rng):
    x = rng.random((60_000, 2))
    x[41_234, 1] = np.nan
    model = ELMDiscretizer(8).fit(x)
    decoded = model.inverse_transform(model.transform(x))
    np.testing.assert_array_equal(np.isnan(decoded), np.isnan(x))


def test_cmantec_finds_a_gap_that_is_the_signal(rng):
    x = people().mask(rng.random((N, 3)) < 0.2)
    assert CMantecClassifier().fit(x, x["age"].isna()).score(x, x["age"].isna()) == 1


def test_dates_are_named_and_decoded_as_dates_in_the_saved_order(tmp_path):
    x = pd.DataFrame({"day": ["09/02/2024", "12/02/2024", "15/02/2024"] * 5})
    granjax.save(ELMDiscretizer(2).fit(x), tmp_path / "m.npz")
    model = granjax.load(tmp_path / "m.npz")
    assert sorted(model.get_feature_names_out()) == ["day>=2024-02-11", "day>=2024-02-14"]
    assert round_trip(model, x[:2])["day"].astype(str).tolist() == ["2024-02-09", "2024-02-12"]


def test_kinds_are_the_classifiers_and_can_be_chosen(rng):
    notes = [f"a note about the customer number {row}" for row in range(90)]
    x = pd.DataFrame({"id": np.arange(90), "zip": rng.choice([10, 20, 30], 90), "note": notes})
    with pytest.warns(UserWarning, match="'note' is free text"):
        model = ELMDiscretizer(column_kinds={"zip": "category"}).fit(x)
    assert set(model.get_feature_names_out()) <= {"zip=10", "zip=20", "zip=30"}
    assert round_trip(model, x).isna().all().tolist() == [True, False, True]


def test_only_the_commonest_categories_get_an_indicator():
    towns = np.repeat([f"t{number}" for number in range(300)], np.repeat([2, 3], [44, 256]))
    names = CAIMDiscretizer().fit(pd.DataFrame({"town": towns}), towns == "t0")
    assert set(names.get_feature_names_out()) == {f"town=t{number}" for number in range(44, 300)}


def test_bits_for_labels_find_their_cuts_and_stop(rng):
    x = with_ages(people(), [9999])
    y = pd.DataFrame({"old": x["age"] > 64, "tall": x["height"] > 180}) ^ (rng.random((N, 2)) < 0.1)
    y = y.astype(float).mask(rng.random((N, 2)) < 0.3)
    model = ELMDiscretizer(targets="labels").fit(x, y)
    cuts = dict(name.split(">=") for name in model.get_feature_names_out()[1::-1])
    assert float(cuts["age"]) == 64.5 and float(cuts["height"]) == pytest.approx(180, abs=0.5)
    assert model.n_bits_ <= 4 and round_trip(model, x).shape == x.shape


def test_bits_for_many_labels_serve_them_all(rng):
    x = rng.integers(0, 8, (300, 6))
    y = (x[:, :3] > 3)[:, np.arange(150) % 3]
    names = ELMDiscretizer(10, targets="labels").fit(x, y).get_feature_names_out()
    assert sorted(names) == ["x0>=3.5", "x1>=3.5", "x2>=3.5"]


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, None, "requires y"),
        ({}, np.full((N, 2), np.nan), "unknown"),
        ({"max_error": 0.1}, np.arange(N) % 2, "no max_error"),
        ({"units": "random"}, np.arange(N) % 2, "random units"),
    ],
)
def test_bits_for_labels_refuse_what_they_cannot_use(settings, y, message):
    with pytest.raises(ValueError, match=message):
        ELMDiscretizer(targets="labels", **settings).fit(people(), y)


def test_the_estimator_chooses_the_units_that_fit_elm_does():
    x = people().to_numpy()
    scaled = (x - x.min(axis=0)) / np.ptp(x, axis=0)
    elm = granjax.fit_elm(np.zeros(2, np.uint32), scaled, scaled, 20, units="quantizer")
    np.testing.assert_array_equal(
        ELMDiscretizer(20).fit_transform(x), granjax.elm_encode(elm, scaled)
    )
