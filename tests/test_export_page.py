"""The page in a real browser, judged by the pixels that it shows."""

import base64
import io
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from lungtmb.export.page import write_page
from lungtmb.export.view import Explanation, SlideView
from lungtmb.models.interface import TileScores

pytestmark = pytest.mark.slow

FLAGS = [
    "--no-sandbox",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]
GREY, GREEN, RED, BLUE = (200, 200, 200), (0, 255, 0), (255, 0, 0), (0, 0, 255)
VIRIDIS_ENDS = (68, 1, 84), (253, 231, 37)
SPOT_UM = 128
EXPLANATION = Explanation(
    "Probability 0.63",
    fractions={"Tumour": [("solid", 0.724, 70)], "Tissue": [("acinar", None, None)]},
    contributions=[("solid fraction", 1.2), ("age", -0.6)],
    tables={"Models": [{"Model": "Hybrid"}, {"Model": "Clinical", "Why": "no age"}], "None": []},
)


def spotted_view():
    """A grey slide with one green square, on which lie a red class and the highest score."""
    spot = np.s_[48:64, 112:128]
    overview = np.full((120, 200, 3), GREY, np.uint8)
    overview[spot] = GREEN
    cells = np.full((120, 200), 255, np.uint8)
    cells[spot], cells[:16, :16] = 1, 0
    scores = TileScores(np.array([[384, 896], [0, 0]]), SPOT_UM, np.array([1.0, 0.0]), "WS-S1")
    colors = {"acinar": "#0000FF", "solid": "#FF0000"}
    picture = Image.fromarray(overview).resize((800, 480), Image.Resampling.NEAREST)
    return SlideView("a.svs", picture, (1607, 967), 0.5, (3214, 1934), cells, colors, [scores])


VIEW = spotted_view()


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("google-chrome") or shutil.which("chromium")
    if not program and not os.environ.get("CI"):
        pytest.skip("install Chromium or Chrome to run this test")
    assert program, "CI needs Chromium or Chrome"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page, and afterwards fails if it logged or requested anything."""
    page, path, faults = browser.new_page(), tmp_path / "page.html", []
    page.set_viewport_size({"width": 800, "height": 1100})
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda sent: sent.url == path.as_uri() or faults.append(sent.url))

    def open_page(views=(VIEW,), explanation=EXPLANATION, title="Case 1"):
        write_page(path, title, views, explanation)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert not faults


def pixels_of(page):
    shot = page.locator(".shown .picture").screenshot()
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), int)


def box_of(pixels, color):
    """Left, top, right and bottom of what is nearer to `color` than to the slide's grey."""
    distance = np.abs(pixels - color).sum(axis=2)
    rows, columns = np.nonzero(distance < np.abs(np.subtract(color, GREY)).sum() * 0.45)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def choose(page, layer, opacity):
    page.locator(".switch").get_by_text(layer).click()
    page.get_by_label("Opacity").fill(str(opacity))
    return pixels_of(page)


def point_at(page, color):
    row, column = np.argwhere(np.abs(pixels_of(page) - color).max(axis=2) < 5).mean(axis=0) + 0.5
    frame = page.locator(".shown .picture").bounding_box()
    point = frame["x"] + column, frame["y"] + row
    page.mouse.move(*point)
    return point


def test_opacity_blends_the_map_and_leaves_the_glass_alone(opened):
    page = opened()
    left, top, right, bottom = box_of(choose(page, "Patterns", 0), GREEN)
    for opacity in (25, 100):
        pixels = choose(page, "Patterns", opacity)
        blend = np.add(np.multiply(RED, opacity), np.multiply(GREEN, 100 - opacity)) / 100
        assert pixels[(top + bottom) // 2, (left + right) // 2] == pytest.approx(blend, abs=4)
        assert pixels[bottom + 40, right + 40] == pytest.approx(GREY, abs=2)


def test_each_layer_lies_on_its_tissue_at_any_zoom(opened):
    page = opened()
    for _ in range(2):
        spot = box_of(choose(page, "Slide only", 100), GREEN)
        assert box_of(choose(page, "Patterns", 100), RED) == pytest.approx(spot, abs=1)
        assert box_of(choose(page, "WS-S1", 100), VIRIDIS_ENDS[1]) == pytest.approx(spot, abs=1)
        page.get_by_label("Zoom in").click()


def test_the_scale_bar_measures_the_spot_at_any_zoom_and_window(opened):
    page, lengths_um = opened(), set()
    choose(page, "Slide only", 0)
    for width, button in [(800, "Fit"), (360, "+"), (1400, "+"), (500, "\N{MINUS SIGN}")]:
        page.get_by_text(button, exact=True).click()
        page.set_viewport_size({"width": width, "height": 1100})
        pixels = pixels_of(page)
        _, top, _, bottom = box_of(pixels, GREEN)  # the frame may cut its sides
        bar_px = (pixels.max(axis=2) < 30).sum(axis=1).max()
        length_um = int(page.locator(".shown .scale-bar").inner_text().removesuffix(" µm"))
        assert bar_px / length_um == pytest.approx((bottom - top) / SPOT_UM, rel=0.03)
        lengths_um.add(length_um)
        assert page.evaluate("document.documentElement.scrollWidth") == width
    assert len(lengths_um) > 1


def test_zoom_holds_the_point_under_the_pointer_and_dragging_moves_it(opened):
    page = opened()
    whole = box_of(choose(page, "Slide only", 0), GREEN)
    x, y = point_at(page, GREEN)
    page.mouse.dblclick(x, y)
    zoomed = box_of(pixels_of(page), GREEN)
    assert zoomed[2:] - zoomed[:2] == pytest.approx(2 * (whole[2:] - whole[:2]), abs=3)
    assert zoomed[2:] + zoomed[:2] == pytest.approx(whole[2:] + whole[:2], abs=4)
    page.mouse.down()
    page.mouse.move(x - 50, y + 30, steps=3)
    page.mouse.up()
    assert box_of(pixels_of(page), GREEN) - zoomed == pytest.approx([-50, 30] * 2, abs=2)
    page.keyboard.press("0")
    assert box_of(pixels_of(page), GREEN) == pytest.approx(whole, abs=1)


def test_the_pointer_names_the_class_or_the_score(opened):
    page = opened()
    for layer, color, meaning in [
        ("Patterns", RED, "solid"),
        ("Patterns", BLUE, "acinar"),
        ("WS-S1", VIRIDIS_ENDS[1], "1.00"),
        ("WS-S1", VIRIDIS_ENDS[0], "0.00"),
    ]:
        choose(page, layer, 100)
        x, y = point_at(page, color)
        assert page.locator(".shown output").inner_text() == meaning
    page.mouse.move(x + 100, y + 100)
    assert page.locator(".shown output").text_content() == ""


def test_the_explanation_has_its_figures_and_bars_in_proportion(opened):
    page = opened()
    text = " ".join(page.locator("main").inner_text().split())
    fractions = "Tumour Share In 5% steps solid 72.4% 70% Tissue Share acinar n/a"
    for expected in ["research only", fractions, "+1.20", "Clinical no age"]:
        assert expected in text
    raises, lowers = (page.locator(kind).bounding_box() for kind in (".raises", ".lowers"))
    assert raises["width"] == pytest.approx(2 * lowers["width"], abs=1)
    assert lowers["x"] + lowers["width"] == pytest.approx(raises["x"], abs=1)


def test_paper_shows_every_layer_with_its_marking(opened):
    attention = replace(*VIEW.tile_scores, label="Attention")
    page = opened(
        [replace(VIEW, tile_scores=[*VIEW.tile_scores, attention], marking="Synthetic model")]
    )
    assert page.locator(".picture:visible").count() == 1
    page.emulate_media(media="print")
    titles = page.locator("figcaption b:visible").all_inner_texts()
    assert titles == ["Patterns", "WS-S1", "Attention", "Slide"]
    assert page.locator(".scale-bar:visible").count() == 4
    assert page.locator(".marking:visible").all_inner_texts() == ["Synthetic model"] * 3
    assert not page.locator(".controls").is_visible()


def test_slides_are_independent_and_need_no_map(opened):
    page = opened([replace(VIEW, pattern_map=None, tile_scores=[]), VIEW])
    bare, mapped = page.locator(".slide").all()
    assert "no pattern map" in bare.inner_text()
    assert "no pattern map" not in mapped.inner_text()
    bare.get_by_label("Zoom in").click()
    bare.get_by_label("Zoom in").click()
    assert page.locator(".shown .scale-bar").all_inner_texts() == ["100 µm", "200 µm"]
    page = opened([], Explanation("No score: the slide is bare glass."))
    assert "bare glass" in page.locator(".headline").inner_text()


def test_users_text_stays_text(opened):
    text = "'\"></title></script><b id=mine>{{ 1 }} é &amp;"
    scores = replace(*VIEW.tile_scores, label=text)
    colors = {"acinar": "#0000FF", text: "#FF0000"}
    view = replace(VIEW, name=text, colors=colors, tile_scores=[scores], marking=text)
    tables = {text: [{text: text}]}
    page = opened(
        [view], Explanation(text, [text], {text: [(text, 1, 5)]}, [(text, 0)], tables, [text]), text
    )
    assert page.title() == text
    assert page.locator("#mine").count() == 0
    assert page.locator("body").inner_text().count(text) == 15
    choose(page, "Patterns", 100)
    point_at(page, RED)
    assert page.locator(".shown output").inner_text() == text


def test_the_overview_leaves_its_metadata_behind(tmp_path):
    overview = VIEW.overview.copy()
    overview.info["comment"] = b"record 12345"
    write_page(tmp_path / "page.html", "Case", [replace(VIEW, overview=overview)], EXPLANATION)
    (encoded,) = re.findall(
        r'image/jpeg;base64,([^"]+)', (tmp_path / "page.html").read_text("utf-8")
    )
    assert b"record 12345" not in base64.b64decode(encoded)
