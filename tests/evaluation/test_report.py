"""The output of a comparison as text, plots and HTML, and the output of `ppcrs reproduce`."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import ppcrs
from ppcrs.evaluation.report import availability
from ppcrs.evaluation.reproductions import _paper_experiments, _thesis_claims, paper
from tests.helpers import make_blobs

# These need escaping in HTML, in matplotlib's mathtext or in a terminal.
SPECIAL_NAMES = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=f()>',
    "$\\oops{$ &amp; 猫\x1b[2J",
]


class ParsedPage(HTMLParser):
    """The start tags, with their attributes, and the text of an HTML document."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def special_name_comparison():
    """A comparison whose method, feature and class names contain `SPECIAL_NAMES`."""
    X, y = make_blobs(n_features=3)
    methods = {
        f"m{name}": method
        for name, method in zip(SPECIAL_NAMES, ["knn", "hart", "ppc:levels=99"], strict=True)
    }
    frame = pd.DataFrame(X, columns=[f"x{name}" for name in SPECIAL_NAMES])
    return ppcrs.compare(
        frame,
        np.array([f"y{name}" for name in SPECIAL_NAMES])[y],
        methods | {SPECIAL_NAMES[2]: "ppc"},
    )


def test_html_report_escapes_names_and_is_self_contained(special_name_comparison, tmp_path):
    special_name_comparison.to_html(tmp_path / "report.html")
    page = ParsedPage((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert all(prefix + name in page.text for prefix in "mxy" for name in SPECIAL_NAMES)
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert len(sources) == 3
    for source in sources:
        svg = ElementTree.fromstring(
            base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"))
        )
        assert not any(element.tag.endswith("script") for element in svg.iter())
        assert "<script>" in "".join(svg.itertext())


def test_text_report_escapes_control_characters_and_fits_terminal_width(
    special_name_comparison, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "90")
    assert "\x1b" not in str(special_name_comparison)
    assert max(map(len, str(special_name_comparison).splitlines())) <= 90


@pytest.mark.slow
def test_plot_draws_pareto_front_and_labels_every_method():
    result = ppcrs.compare(
        *ppcrs.datasets.load("digits"), ["knn:n_neighbors=1", "wilson+hart", "ppc"]
    )
    figure = result.plot()
    pyplot.close(figure)
    (pareto_line,) = [line for line in figure.axes[0].lines if line.get_label() == "Pareto front"]
    sizes = result.table["bytes"]
    assert list(pareto_line.get_xdata())[:2] == sizes[["wilson+hart", "knn:n_neighbors=1"]].tolist()
    assert sizes["ppc"] not in list(pareto_line.get_xdata())
    assert {text.get_text() for text in figure.axes[0].texts} == set(sizes.index)


def test_without_matplotlib_html_report_is_written_and_plot_raises(
    special_name_comparison, tmp_path, monkeypatch
):
    monkeypatch.setattr(availability, "find_spec", lambda name: None)
    special_name_comparison.to_html(tmp_path / "report.html")
    assert "matplotlib is not installed" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(ImportError, match=r"\[plots\]"):
        special_name_comparison.plot()


def test_recommended_command_fits_accurate_model(tmp_path, run_cli):
    X, y = ppcrs.datasets.load("iris", as_frame=True)
    X.assign(kind=y, note=1).to_csv(tmp_path / "my plants.csv", index=False)
    captured = run_cli(
        "compare 'my plants.csv' --label kind --ignore note --method knn --report r.html"
    )
    run_cli(captured.out.splitlines()[-1].removeprefix("  ppcrs"))
    assert np.mean(ppcrs.load(tmp_path / "model.ppcrs").predict(X) == y) > 0.9
    assert "my plants.csv" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("publication", ["paper", pytest.param("thesis", marks=pytest.mark.slow)])
@pytest.mark.usefixtures("bundled_datasets_only")
def test_reproduce_reports_missing_datasets_and_continues(publication, tmp_path, run_cli):
    plot_path = tmp_path / "plot.png" if publication == "thesis" else None
    output = run_cli(f"reproduce {publication}" + (" --plot plot.png" if plot_path else "")).out
    assert "Left out glass" in output
    if plot_path:
        assert len(re.findall("HOLDS|DOES NOT HOLD", " ".join(output.split()))) == 4
        assert plot_path.read_bytes().startswith(b"\x89PNG")
    else:
        assert re.search(r"wine +paper +94.87 .*\n +ours +9\d", output)


def test_deterministic_classifiers_match_published_accuracy_on_vowel(load_split):
    X, y, *test_set = load_split("vowel")
    scores = _paper_experiments.score_run((X, y), test_set, False, 0)
    for method in ("NNC", "NBC"):
        assert scores[method].accuracy == pytest.approx(
            paper.PUBLISHED["vowel"][method].accuracy, abs=0.01
        )


@pytest.mark.parametrize(
    ("hart_distance", "chen_distance", "expected_verdict"),
    [(30, 30, "holds"), (10, 30, "holds in part"), (10, 10, "does not hold")],
)
def test_selector_claim_verdict_follows_ideal_distances(
    hart_distance, chen_distance, expected_verdict
):
    distances = dict.fromkeys(_thesis_claims.SELECTORS, 20) | {
        "Hart": hart_distance,
        "Chen": chen_distance,
        "RSP3": chen_distance,
    }
    assert (
        _thesis_claims.check_selector_claim(pd.DataFrame({"ideal_distance": distances})).verdict
        == expected_verdict
    )
