"""An exported graph normalizes texts and counts their n-grams as Python does."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from granjax.data.containers import convert_frame
from granjax.data.features import _tokenize_column
from granjax.data.numbers import MISSING_TOKENS
from granjax.data.vocabulary import Vocabulary
from granjax.serialization.onnx.alphabet import ROW_START, Alphabet, list_assigned_characters
from granjax.serialization.onnx.graph import Graph, Port, create_input
from granjax.serialization.onnx.ngrams import count_ngrams
from granjax.serialization.onnx.normalization import normalize_texts
from granjax.serialization.onnx.proto import serialize_graph

onnxruntime = pytest.importorskip("onnxruntime")

TEXTS = [
    *["", " ", "a", "a b", "ab c de", "ab,de", "ab\tde\u00a0ab\u2003de\x1cab\r\nde", "a_ 1² ½x"],
    *[*sorted(MISSING_TOKENS), " N/A\n", "na", "NA NA", "null null"],
    *["'=SUM(a)", " '-ab", "'-12", "'-1e5 ", "'-١٢", "'=", "''=", "'\tab", "''\t", "'ab", "a'=b"],
    *["'=\u0338a", "'=\u0301\u0338", "'=\u0334\u0338", "'+ab\nc'd"],
    *["ΟΔΟΣ", "Σ", "ΣΟΦΟΣ.", "ΟΔΟΣ'Α", "Ο.Σ", "ΟΔΟΣ\u0301 οδός", "ΆΣ", "İstanbul IŞIK", "STRAẞE ǅ"],
    *["भारी बारिश हुई", "सा\u095e है", "साफ\u093c है", "\u093fकि \u093f\u093f", "می\u200cخواهم"],
    *[
        "今天下了大雨，天空很晴朗。",
        "雨",
        "\uf900\uf901",
        "か\u3099き",
        "𠀀𠀁 🙂🙂 👩\u200d💻 ❤\ufe0f",
    ],
    *[
        "한국어",
        unicodedata.normalize("NFD", "한국어 한 말"),
        "하\u11ab\u11ab",
        "Vie\u0302\u0323t việt",
    ],
    *["a" * 31, "a" * 32, "a" * 33, "ab " * 300],
]


def run_graph(build_outputs, texts):
    port = create_input("text", object, 1)
    outputs = [x.expand_dims(1) for x in build_outputs(port.tensor)]
    ports = [Port(f"output{index}", x, (1,)) for index, x in enumerate(outputs)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(serialize_graph(Graph([port], ports, {}), "t"), options)
    return [x[:, 0] for x in session.run(None, {"text": np.array(texts, object)[:, None]})]


def draw_texts(rng, characters, text_count, max_length):
    characters = np.array(list(characters), object)
    return ["".join(rng.choice(characters, n)) for n in rng.integers(0, max_length, text_count)]


def tokenize_texts(texts, keeps_marks):
    return _tokenize_column(convert_frame(pd.DataFrame({"text": texts})), 0, keeps_marks)


def assert_same_counts(vocabulary, texts):
    outputs = run_graph(
        lambda x: [y for block in count_ngrams(vocabulary, x) if block for y in block[:3]], texts
    )
    for expected in vocabulary.count_ngrams(tokenize_texts(texts, vocabulary.keeps_marks)):
        if expected.shape[1]:
            rows, columns, values, *outputs = outputs
            actual = sp.csr_array((values, (rows, columns)), expected.shape)
            assert [texts[row] for row in np.unique((actual != expected).nonzero()[0])[:5]] == []


def test_normalization_matches_unicodedata_on_all_characters_and_on_mark_sequences(rng):
    characters = list_assigned_characters()
    decomposed = [unicodedata.normalize("NFD", c) for c in characters]
    texts = [*characters, *(string for string in decomposed if len(string) > 1)]
    for string in decomposed:
        if len(string) > 1 and not "\u1101" <= string[0] <= "\u1112":
            texts += draw_texts(rng, [string, *string, *"\u0301\u0323\u0334\u0345Σ"], 8, 8)
    texts = [f"| {text}" for text in texts]
    alphabet = Alphabet(characters)
    (codes,) = run_graph(lambda x: [normalize_texts(alphabet, x)], texts)
    actual = "".join(map(chr, codes)).split(chr(ROW_START))[1:-1]
    expected = [unicodedata.normalize("NFC", f"{text} ").lower() for text in texts]
    assert [pair for pair in zip(actual, expected, strict=True) if pair[0] != pair[1]][:5] == []


@pytest.mark.parametrize("keeps_marks", [True, False])
def test_counts_match_on_edge_cases_and_random_texts(rng, keeps_marks):
    texts = TEXTS + draw_texts(rng, sorted(set("".join(TEXTS))) + [" "] * 20, 1000, 12)
    texts += draw_texts(rng, "''=+-@1.e\t a\u0338\u0301", 2000, 7)
    # Repeating a text puts all of its n-grams into the vocabulary; the others stay partly unknown.
    training = [f"x {text}" for text in TEXTS] + TEXTS + texts[::2]
    tokens = tokenize_texts(training * 2, keeps_marks)
    fitted = Vocabulary.fit(tokens, 10**5, 10**8)
    assert_same_counts(Vocabulary(fitted.words, fitted.characters, keeps_marks), texts)


@pytest.mark.parametrize("keeps_marks", [True, False])
def test_characters_outside_the_vocabulary_split_words_and_decide_sigma(rng, keeps_marks):
    characters = [c for c in list_assigned_characters() if unicodedata.category(c) != "Lo"]
    characters += [*list_assigned_characters()[::200], "\u0378", "\ue000", "\U0010ffff"]
    texts = [f"αΣ{c} ab {c}{c} cd αΣ{c}b" for c in characters]
    assert_same_counts(Vocabulary(["ab", "ab cd", "ας"], ["ας", "ασ"], keeps_marks), texts)


@pytest.mark.parametrize("vocabulary", [Vocabulary(["aaa"], []), Vocabulary([], [" a", "aa"])])
@pytest.mark.parametrize("texts", [[""], ["a" * length for length in range(12)]])
def test_vocabulary_of_only_words_or_only_characters_matches(vocabulary, texts):
    assert_same_counts(vocabulary, texts)
