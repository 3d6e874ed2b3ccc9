import base64
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import netstrata
from netstrata.results.rendering import describe_interval
from tests.studies import RING

MARKUP_NAME = "<b>$\\x$ 東京"


class ParsedPage(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def load_ring_with_markup():
    ring = json.loads(RING.read_text().replace('"D"', json.dumps(MARKUP_NAME)))
    return netstrata.load(ring | {"name": "</title><script>alert(1)</script>"})


def test_page_is_self_contained_and_escapes_names(tmp_path):
    options = {"p99": "1.7 ms", "every_path": True, "precision": 0.1, "max_work": 1e6, "seed": 41}
    summary = netstrata.report(load_ring_with_markup(), tmp_path / "r.html", **options)
    page = ParsedPage((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    order = ["Findings", "Paths that miss", "Link failures\n", "Assumptions", "Seed 41", "numba 0."]
    assert sorted(order, key=page.text.index) == order
    assert f"is link {MARKUP_NAME} -> E, at 75.0% utilization" in page.text
    assert set(summary.findings["topic"][summary.findings["alarm"]]) == {"Target"}

    sources = [attributes["src"].split(",") for _, attributes in page.tags if "src" in attributes]
    assert {media_type for media_type, _ in sources} == {"data:image/svg+xml;base64"}
    images = [ElementTree.fromstring(base64.b64decode(data)) for _, data in sources]
    assert MARKUP_NAME in images[0].itertext()


def test_an_overloaded_study_is_reported(cli, tmp_path):
    arguments = ("--load", 1.2, "--max-work", 1e6, "--format", "json", "-o", tmp_path / "r.html")
    finding = json.loads(cli("report", RING, *arguments).stdout)["findings"][0]
    assert finding["alarm"]
    assert "grow without bound" in finding["finding"]
    assert finding["finding"] in ParsedPage((tmp_path / "r.html").read_text(encoding="utf-8")).text


def test_report_passes_the_keywords_of_estimate(tmp_path):
    study = netstrata.load(RING)
    keywords = {"pilot": False, "background": "poisson", "paths": [("A", "C")], "max_work": 1e6}
    keywords |= {"deadline": "2 ms", "deadline_share": 0.9, "precision": 0.1}
    summary = netstrata.report(study, tmp_path / "r.html", failures=1, validate=True, **keywords)
    findings = summary.findings.set_index("topic")["finding"]
    expected = netstrata.estimate(study, **keywords).with_network().iloc[-1].to_dict()
    assert describe_interval(expected, "mean") in findings["Delay"]
    assert {"Deadlines", "Link failures", "Validation"} <= set(findings.index)


def test_unknown_keyword_is_rejected_and_writes_no_file(tmp_path):
    with pytest.raises(TypeError, match="precison"):
        netstrata.report(netstrata.load(RING), tmp_path / "r.html", precison=0.1)
    assert not list(tmp_path.iterdir())


def test_results_render_as_html_tables():
    study = load_ring_with_markup()
    for result in (netstrata.describe(study), netstrata.estimate(study, max_work=1e6)):
        page = ParsedPage(result._repr_html_())
        assert {"table", "th", "td", "li"} <= {tag for tag, _ in page.tags} - {"script"}
        assert MARKUP_NAME in page.text
        assert "<script" not in result._repr_html_()
