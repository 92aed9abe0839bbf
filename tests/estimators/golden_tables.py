"""The tables that the golden models were fitted on. Never change one."""

import json

import numpy as np
import pandas as pd
import scipy.sparse as sp

ROW = np.arange(260)
TRAINING_ROWS, TEST_ROWS = slice(0, 240), slice(240, None)
FACTORS = np.sin(ROW[:, None] * np.sqrt([2, 3, 5, 7]) + 1)


def build_labels():
    """12 labels: each factor, above three levels."""
    above = np.repeat(FACTORS, 3, axis=1) > np.tile([-0.1, 0.2, 0.6], 4)
    return pd.DataFrame(above.astype(int)).add_prefix("tag")


def build_numbers():
    """12 noisy copies of the factors, some reversed; the last rows leave the training range."""
    x = np.repeat(FACTORS, 3, axis=1) + 0.3 * np.cos(ROW[:, None] * np.sqrt(np.arange(11, 23)))
    x = (x * np.tile([1, -20, 0.1], 4)).round(4)
    x[-2], x[-1, ::2] = 50 * x[-2], np.nan
    return x


def build_counts():
    """40 rare words; the last rows are empty, long, and hold a word that is new."""
    word = np.arange(40)
    used = (FACTORS[:, word % 4] > 0.2) & ((ROW[:, None] * 3 + word * 5) % 7 == 0) & (word < 39)
    x = used * (1.0 + (ROW[:, None] + word) % 3)
    x[-3], x[-2], x[-1, 39] = 0, word + 1, 2
    return sp.csr_array(x)


def build_counts_and_dates():
    """The counts, some negative, beside a mostly filled column; both have missing values."""
    date = np.where(ROW % 9, 1.7e9 + (3600 * FACTORS[:, 0]).round(), 0)
    x = np.column_stack([build_counts().toarray(), date])
    x[:, 5] *= -1
    x[ROW % 11 == 0, 40] = x[ROW % 17 == 0, 3] = np.nan
    return sp.csr_array(x)


def build_mixed_frame():
    """Numbers, categories and ids, with missing values; test rows have unseen categories."""
    x = pd.DataFrame(build_numbers()[:, ::3], columns=["a", "b", "c", "d"]).assign(
        time=1.7e9 + ROW,
        fixed=np.where(ROW < 250, 3.0, 4.0),
        member=np.where(FACTORS[:, 0] > 0, "yes", "no"),
        town=[f"town{index}" for index in (3.5 * (FACTORS[:, 1] + 1)).astype(int)],
        zone=np.array(["007", "12", "north"])[(1.5 * (FACTORS[:, 2] + 1)).astype(int)],
        id=[f"id{row}" for row in ROW],
    )
    x = x.mask(ROW[:, None] % 13 == np.arange(10))
    x.loc[245, "member"], x.loc[246, "town"], x.loc[247, "zone"] = "maybe", "elsewhere", "7"
    return x


def assert_matches_golden(outputs, path, tolerance=1e-5):
    golden = json.loads(path.read_text())
    assert outputs.keys() == golden.keys()
    for key, expected in golden.items():
        actual, expected = np.asarray(outputs[key]), np.asarray(expected)
        assert actual.shape == expected.shape, key
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=key)
        else:
            assert actual.tolist() == expected.tolist(), key


def build_multilingual_texts():
    """Texts in scripts with combining marks, without spaces, and with case."""
    phrases = [
        ("भारी बारिश हुई", "आसमान साफ़ है"),
        ("கனமழை பெய்தது இன்று", "வானம் தெளிவாக உள்ளது"),
        ("วันนี้ฝนตกหนัก", "ท้องฟ้าแจ่มใส"),
        ("مَطَرٌ غَزِيرٌ اليَوْمَ", "سَمَاءٌ صَافِيَةٌ"),
        ("ΔΥΝΑΤΟΣ άνεμος σήμερα", "καθαρός ουρανός"),
        ("今天下了大雨", "天空很晴朗"),
    ]
    texts = [
        " ".join(phrases[(row + k) % 6][int(FACTORS[row, k] > 0)] for k in range(3)) for row in ROW
    ]
    return pd.DataFrame({"text": texts})


def build_dates_and_times():
    """Dates in four formats, and the times and quantities that format 2 saved as categories."""
    days = pd.Timestamp("2021-06-15") + pd.to_timedelta((300 * FACTORS[:, 0]).round(), "D")
    moments = pd.Timestamp("2023-01-01") + pd.to_timedelta((1e7 * FACTORS[:, 1]).round(), "s")
    return pd.DataFrame(
        {
            "iso": moments.strftime("%Y-%m-%d %H:%M:%S"),
            "typed": days,
            "month_first": (days - pd.to_timedelta(ROW, "D")).strftime("%m/%d/%Y"),
            "short_year": [f"{13 + row % 15}/{1 + row % 12}/{60 + row % 20}" for row in ROW],
            "clock": [f"{int(12 + 5 * value):02}:30:00" for value in FACTORS[:, 2]],
            "mass": [f"{int(10 + 4 * value)} kg" for value in FACTORS[:, 3]],
            "active": np.where(FACTORS[:, 3] > 0.3, "TRUE", "false"),
        }
    )


def build_decimal_commas():
    """Numbers as text: with decimal commas, grouped digits, units and a missing-value token."""
    return pd.DataFrame(
        {
            "length": [f"{5 + value:.2f}".replace(".", ",") for value in FACTORS[:, 0]],
            "price": [
                f"{5000 + 900 * value:_.1f}".translate({46: 44, 95: 46}) for value in FACTORS[:, 1]
            ],
            "salary": [f"${52_000 + 9000 * value:,.2f}" for value in FACTORS[:, 2]],
            "rate": np.where(
                ROW % 7, [f"{50 + 40 * value:.1f}%" for value in FACTORS[:, 3]], "n.d."
            ),
        }
    )


def build_tag_features():
    """Lists of tags as features, between bars and as Python lists."""
    names = np.array(["drama", "crime", "comedy", "horror"])
    lists = [names[row > 0].tolist() for row in FACTORS]
    return pd.DataFrame(
        {"genres": ["|".join(row) for row in lists], "moods": [row[:2] for row in lists]}
    )
