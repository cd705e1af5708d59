"""The report in a real browser: at full size, on a phone, and printed on A4."""

import base64
import io
import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from unicodedata import normalize
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit
from typer.testing import CliRunner

from lungtmb.cli.app import app
from lungtmb.pipeline.frames import read_frame
from lungtmb.report.panels import FORMATS, SMALL_POINTS
from tests.browsing import browser  # noqa: F401

pytestmark = pytest.mark.slow

WIDE, NARROW = 1366, 400
POINTS_PER_MM = 72 / 25.4
LONG_NAMES = [f"a_foundation_model_with_a_long_name_v{number}" for number in range(13)]
EVERY_REPORT = pytest.mark.parametrize("report", ["slides", "crowded", "validation"], indirect=True)
IS_UNCOVERED = """element => {
    const box = element.getBoundingClientRect(), y = box.top + Math.min(box.height / 2, 8)
    return element.contains(document.elementFromPoint(box.left + box.width / 2, y))
}"""
UNFOLD = "document.querySelectorAll('details').forEach(each => each.open = true)"


@pytest.fixture(scope="module")
def crowded(tmp_path_factory, new_study, run_stages):
    """A study of tables alone with 14 models. The first two with long names are the same."""
    folder, rng, count = tmp_path_factory.mktemp("crowded"), np.random.default_rng(0), 130
    signal = rng.normal(size=count)
    columns = {f"x{n}": signal + rng.normal(0, 0.4 + n / 5, count) for n in range(12)}
    pd.DataFrame(columns).assign(
        case_id=[f"P{number}" for number in range(count)],
        site=rng.choice([f"University_Hospital_of_{letter}" for letter in "ABCDEF"], count),
        age=rng.integers(40, 85, count),
        sex=rng.choice(["female", "male"], count),
        stage=rng.integers(1, 5, count),
        smoking=rng.choice(["never", "current", "former_over_15y", "former_within_15y"], count),
        mutation_count=(300 * np.exp(signal)).round() + 1,
    ).to_csv(folder / "cases.csv", index=False)
    own = {name: [block] for name, block in zip(LONG_NAMES, ["x0", *columns], strict=True)}
    changes = dict.fromkeys(["inputs.slides", "inputs.slide_list", "inputs.annotations"]) | {
        "inputs.source": "ward",
        "inputs.tables": ["cases.csv"],
        "inputs.features": {name: {"file": "cases.csv", "columns": [name]} for name in columns},
        "stage_two.models": {"clinical": ["clinical"], **own},
        "stage_two.select_features": False,
        "stage_two.inverse_penalties": [1.0],
        "stage_two.nested.repeats": 1,
        "question.model": LONG_NAMES[0],
        "statistics.draws": 100,
    }
    study = new_study(folder, changes, [folder / "cases.csv"])
    run_stages(study)
    return study


@pytest.fixture(scope="module")
def validation(crowded):
    arguments = ["--model", crowded / "data/model", "--cases", crowded.with_name("cases.csv")]
    arguments += ["--draws", 100, "-o", crowded.with_name("validation")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(signal, "signal", lambda *_: None)
        done = CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return crowded.with_name("validation")


@pytest.fixture(scope="module")
def report(request):
    folder = request.getfixturevalue({"slides": "smoke"}.get(request.param, request.param))
    return folder / ("" if request.param == "validation" else "data/report") / "report.html"


@pytest.fixture
def opened(browser, report):  # noqa: F811
    """Opens the report, and afterwards fails if it logged or requested anything."""
    page, faults = browser.new_page(), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda sent: sent.url == report.as_uri() or faults.append(sent.url))

    def open_report(width):
        page.set_viewport_size({"width": width, "height": 650})
        page.goto(report.as_uri())
        return page

    yield open_report
    page.close()
    assert not faults


def content_of(source):
    return base64.b64decode(source.partition(",")[2])


def is_uncovered(element):
    """Whether the middle of its first line is in the window, with nothing else over it."""
    return element.evaluate(IS_UNCOVERED)


@pytest.mark.parametrize(
    ("report", "width"), [("slides", WIDE), ("validation", NARROW)], indirect=["report"]
)
def test_the_links_stay_at_hand_and_hide_no_heading_or_focus(opened, width):
    page = opened(width)
    links = page.locator("nav a").all()
    for link, heading in reversed(list(zip(links, page.locator("h2").all(), strict=True))):
        link.click()
        assert is_uncovered(heading)
    assert all(map(is_uncovered, links)) and page.evaluate("scrollY")
    assert page.locator(".top").bounding_box()["height"] < 650 / 5

    # Going backwards brings each stop in from the top, where the banner is.
    page.locator("#section-2 summary:visible, #picture-9 a").last.focus()
    page.evaluate(f"""window.stops = []
        addEventListener('keyup', () => stops.push([
            document.activeElement.tagName, ({IS_UNCOVERED})(document.activeElement)
        ]))""")
    while not page.evaluate("!!document.activeElement.closest('nav')"):
        page.keyboard.press("Shift+Tab")
    uncovered = [is_so for tag, is_so in page.evaluate("stops") if tag != "DIV"]
    assert len(uncovered) > 5 and all(uncovered)

    page.evaluate("scrollTo(0, 1500)")
    page.keyboard.press("Shift+Tab")
    assert page.evaluate("scrollY") == 1500


@EVERY_REPORT
def test_at_full_size_nothing_needs_scrolling_sideways(opened):
    page = opened(WIDE)
    page.evaluate(UNFOLD)
    boxes = page.locator("html, .scroll")
    assert not any(boxes.evaluate_all("all => all.map(e => e.scrollWidth > e.clientWidth + 1)"))


@EVERY_REPORT
def test_on_a_phone_figures_are_whole_and_their_text_is_legible(opened):
    page = opened(NARROW)
    page.evaluate(UNFOLD)
    assert page.evaluate("document.documentElement.scrollWidth") == NARROW
    images = page.locator(".picture img:visible").all()
    assert len(images) == page.locator(".picture").count() > 4
    for image in images:
        source, box = image.get_attribute("src"), image.bounding_box()
        if source.startswith("data:image/svg"):
            svg = content_of(source).decode()
            points = float(ElementTree.fromstring(svg).get("viewBox").split()[2])
            smallest = min(map(float, re.findall(r"font(?:-size)?: (?:\d+ )?([\d.]+)px", svg)))
        else:
            pixels = Image.open(io.BytesIO(content_of(source))).width
            points, smallest = 72 * pixels / FORMATS["webp"]["dpi"], SMALL_POINTS
        assert smallest * box["width"] / points >= 10.5, image.get_attribute("alt")
        assert box["x"] + box["width"] <= NARROW, image.get_attribute("alt")


@EVERY_REPORT
def test_on_a_phone_a_scrolled_table_keeps_the_names_that_tell_its_rows_apart(opened):
    page = opened(NARROW)
    page.evaluate(UNFOLD)
    tables = page.locator(".scroll:has(table)").evaluate_all("""all => all.map(box => {
        box.scrollLeft = box.scrollWidth
        const rows = [...box.querySelectorAll('tbody tr')]
        const edges = cell => ['left', 'right'].map(side => cell.getBoundingClientRect()[side])
        return {
            scrolled: box.scrollLeft > 0,
            edges: [...rows[0].querySelectorAll('th')].flatMap(edges),
            last: edges(rows[0].lastElementChild),
        }
    })""")
    scrolled = [table for table in tables if table["scrolled"]]
    assert len(scrolled) > 3 and {len(table["edges"]) for table in tables} == {2, 4}
    for table in scrolled:
        edges = [0, *table["edges"], table["last"][0] + 12, table["last"][1], NARROW]
        assert (np.diff(edges) > -1).all(), edges  # in sight, and in order


def printed_sheets(page, path):
    """Each sheet's size, and its lines from the top down, each as its text and its box."""
    if not shutil.which("pdftotext") and not os.environ.get("CI"):
        pytest.skip("install poppler-utils to run this test")
    page.pdf(path=path, prefer_css_page_size=True)
    text = subprocess.check_output(["pdftotext", "-bbox-layout", path, "-"])
    sheets = []
    for sheet in ElementTree.fromstring(text).iterfind(".//{*}page"):
        lines = [
            {"text": normalize("NFKC", " ".join(word.text for word in line))}  # parts ligatures
            | {key: float(value) / POINTS_PER_MM for key, value in line.items()}
            for line in sheet.iterfind(".//{*}line")
        ]
        size = [round(float(sheet.get(side)) / POINTS_PER_MM) for side in ("width", "height")]
        sheets.append((size, pd.DataFrame(lines).sort_values("yMin")))
    return sheets


@EVERY_REPORT
def test_it_prints_whole_on_a4(opened, tmp_path):
    page = opened(NARROW)  # paper must not get the phone's layout
    sheets = printed_sheets(page, tmp_path / "report.pdf")
    headings = set(page.locator("h2, h3, summary").all_text_contents())
    marking = "SYNTHETIC DATA." if "SYNTHETIC" in page.title() else "Research use only."
    texts = []
    for size, lines in sheets:
        banner, body = lines.iloc[0], lines.iloc[1:-1]  # the last is the sheet's number
        assert size == [210, 297] and marking in banner.text
        assert body.yMin.min() > banner.yMax
        assert body.xMin.min() > 11 and body.xMax.max() < 199
        assert body.text.iloc[-1] not in headings
        texts.append(" ".join(body.text))

    # Every number of every table, folded or not, is there in one piece.
    cells = page.locator("td").evaluate_all(
        "all => all.flatMap(cell => [...cell.childNodes].map(each => each.textContent))"
    )
    wanted, found = (Counter(re.findall(r"\d\.\d+", " ".join(each))) for each in (cells, texts))
    assert wanted.total() > 500 and not wanted - found
    # A browser shrinks what is too wide, which would also bring the banner off the sheet's middle.
    assert (banner.xMin + banner.xMax) / 2 == pytest.approx(105, abs=2)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": int(186 / 25.4 * 96), "height": 650})
    assert page.evaluate("document.body.scrollWidth <= innerWidth")

    with_rows = [text for text in texts if re.search(r"\bBrier score\b.*\buninformed \d", text)]
    assert all("Measure" in text for text in with_rows) and with_rows
    for text in texts:
        if "ROC curves for finding" in text:  # its title, axes and caption share a sheet
            assert all(each in text for each in ("The legends give", "specificity", "figures/roc_"))


@pytest.mark.parametrize("report", ["slides"], indirect=True)
@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_a_picture_of_the_gallery_enlarges_and_leads_to_its_place_and_back(opened, smoke, width):
    page, rows = opened(width), read_frame(smoke / "data/gallery/pictures.csv")
    assert page.locator(".exhibits li").count() == len(rows)
    for row in rows.iloc[[0, -1]].itertuples():
        item = page.locator(f"#picture-{row.picture}")
        item.locator("button").click()
        image = item.locator("img")
        assert image.bounding_box()["width"] >= max(image.evaluate("e => e.naturalWidth"), 360)
        page.keyboard.press("Escape")
        assert image.bounding_box()["width"] < 200

        item.locator("a").click()
        mark = page.locator(":target a")
        assert is_uncovered(mark)
        whole = page.locator("figure:has(:target) img")
        map_file = smoke / f"data/gallery/maps/{row.slide_id}.jpg"
        assert content_of(whole.get_attribute("src")) == map_file.read_bytes()
        patches = Image.open(smoke / f"data/map_slides/maps/{row.slide_id}.png").width
        square, whole = mark.bounding_box(), whole.bounding_box()
        um_per_px = 8 * patches / whole["width"]
        found = [square["x"] - whole["x"], square["y"] - whole["y"], square["width"]]
        assert np.multiply(found, um_per_px) == pytest.approx(
            [row.x_um, row.y_um, row.side_um], abs=2 * um_per_px
        )
        mark.click()
        assert is_uncovered(item)


@pytest.mark.parametrize("report", ["crowded", "validation"], indirect=True)
def test_many_models_all_get_a_curve_and_tables_alone_claim_no_slides(report):
    text = re.sub(r'src="data:[^"]*"', "", report.read_text())
    assert f"{LONG_NAMES[0]} and {LONG_NAMES[1]} have the same curve" in text
    figures = "".join(path.read_text() for path in report.parent.glob("figures/roc_primary*"))
    assert all(f"{name}<" in figures for name in LONG_NAMES)
    assert text.count("These results are of probabilities that were moved") == 1
    assert "from H&amp;E slides" not in text and "former_" not in text.split("<h2>Provenance")[0]


def test_the_regressions_in_full_give_the_studys_probabilities(crowded):
    terms = read_frame(crowded / "data/report/tables/formulas_primary.csv").set_index("term")
    given = read_frame(crowded / "data/features/cases.csv").set_index("case_id").query("tmb_test")
    values = pd.get_dummies(given, columns=["sex", "smoking"])
    scores = read_frame(crowded / "data/stage_two/predictions.csv").query("threshold == 'primary'")
    for model, own in terms.groupby("model"):
        intercept, own = own.coefficient.iloc[0], own.iloc[1:]
        log_odds = intercept + (values[own.index] - own["mean"]) / own.scale @ own.coefficient
        expected = scores.set_index("case_id")[model][values.index]
        np.testing.assert_allclose(expit(log_odds.astype(float)), expected, atol=1e-9)
    assert terms.model.nunique() == 14
