"""The docs' tables are current, their links resolve, and their examples print what they show."""

import collections
import doctest
import re
import shlex

import pytest

import granjax
from experiments.pages import ROOT, list_pages, regenerate_tables
from granjax.cli.main import main

# A score may differ by this much, or by this fraction if it is above 1: float32 sums depend on
# the processor, and one changed decision moves a score on 160 rows by 0.006.
SCORE_TOLERANCE = 0.01
TIME = re.compile(r"\d[\d,.]* ?(?:ms|s|seconds?|min|minutes?)\b")
SCORE = re.compile(r"([+-]?\d+\.\d+(?:e[+-]?\d+)?)")

for_each_page = pytest.mark.parametrize("page", list_pages(), ids=lambda page: page.name)


def parse_output(text):
    """Returns the text, with its counts but without times and scores, and the scores."""
    chunks = SCORE.split(TIME.sub("<time>", text))
    return "<score>".join(chunks[::2]).split(), [float(score) for score in chunks[1::2]]


def outputs_match(actual, expected):
    """Compares text and counts exactly, scores within `SCORE_TOLERANCE`, and times not at all."""
    (tokens, scores), (expected_tokens, expected_scores) = map(parse_output, (actual, expected))
    tolerance = {"abs": SCORE_TOLERANCE, "rel": SCORE_TOLERANCE}
    return tokens == expected_tokens and scores == pytest.approx(expected_scores, **tolerance)


def read_prose(page):
    """Returns the page without its fenced blocks, in which `#` starts a comment."""
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def list_anchors(page):
    """Returns the headings' anchors, as GitHub derives them."""
    anchors, counts = [], collections.Counter()
    for heading in re.findall(r"^#+ +(.*?) *$", read_prose(page), re.MULTILINE):
        title = re.sub(r"\]\([^)]*\)", "", heading).lower()
        slug = re.sub(r"[^\w -]", "", title).replace(" ", "-")
        anchors.append(f"{slug}-{counts[slug]}" if counts[slug] else slug)
        counts[slug] += 1
    return anchors


def find_broken_links(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


@for_each_page
def test_tables_match_result_files(page):
    text = page.read_text(encoding="utf-8")
    assert regenerate_tables(text) == text, "run python -m experiments.pages"


@pytest.mark.parametrize(
    "page",
    [*list_pages(), ROOT / "BUILD_NOTES.md", ROOT / "CHANGELOG.md"],
    ids=lambda page: page.name,
)
def test_links_and_anchors_resolve(page):
    assert find_broken_links(page) == []


@for_each_page
def test_examples_print_documented_output(page, tmp_path, monkeypatch, capsys):
    """A page's examples run in order, in one namespace and one temporary directory."""
    text, namespace = page.read_text(encoding="utf-8"), {}
    monkeypatch.chdir(tmp_path)
    for language, block in re.findall(r"```(python|pycon|console)\n(.*?)```", text, re.DOTALL):
        if "import onnxruntime" in block:
            pytest.importorskip("onnxruntime")
        if language == "python":
            exec(block, namespace)
        elif language == "pycon":
            example = doctest.DocTestParser().get_doctest(block, namespace, page.name, None, 0)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
            assert not runner.run(example, clear_globs=False).failed
            namespace = example.globs
        for command, expected in re.findall(r"^\$ granjax (.*)\n([^$]*)", block, re.MULTILINE):
            capsys.readouterr()
            assert main(shlex.split(command)) == 0
            actual = "".join(capsys.readouterr())
            assert outputs_match(actual, expected), f"granjax {command} printed:\n{actual}"


def test_api_page_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in granjax.__all__ if f"`{name}" not in text] == []


@pytest.mark.parametrize(
    ("actual", "is_match"),
    [
        ("1,200 rows,   F1 0.905 (+9.18) in 31 s", True),
        ("1,201 rows, F1 0.900 (+9.12) in 2.5 s", False),
        ("1,200 rows, F1 0.920 (+9.12) in 2.5 s", False),
        ("1,200 rows, F1 0.900 (-9.12) in 2.5 s", False),
        ("1,200 rows, F2 0.900 (+9.12) in 2.5 s", False),
        ("1,200 rows, F1 0.900 (+9.12)", False),
    ],
)
def test_outputs_match_compares_counts_and_scores_but_not_times(actual, is_match):
    assert outputs_match(actual, "1,200 rows, F1 0.900 (+9.12) in 2.5 s") == is_match


def test_find_broken_links_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "b.md").write_text("# The `fit_elm` call, again\n```sh\n# comment\n```\n")
    valid_links = ["#top", "#top-1", "b.md", "b.md#the-fit_elm-call-again"]
    broken_links = ["#top-2", "b.md#top", "b.md#comment", "c.md"]
    links = " ".join(f"[text]({link})" for link in valid_links + broken_links)
    (tmp_path / "a.md").write_text(f"# Top\n## Top\n{links}\n")
    assert find_broken_links(tmp_path / "a.md") == broken_links
