"""Which squares are picked, how they are drawn, and the whole loop in a study."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image
from scipy import ndimage

from lungtmb.cli.suggest import suggest
from lungtmb.errors import InputError
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.params import read_yaml
from lungtmb.prediction.saved import SavedModel
from lungtmb.slides import read_annotations
from lungtmb.slides.annotations.labels import annotated_slides
from lungtmb.slides.settings import ClassSettings
from lungtmb.study.profiles import set_params
from lungtmb.suggestion.choice import Labelled, choose
from lungtmb.suggestion.files import simple_outlines
from lungtmb.suggestion.squares import Grid, Ground, Guess, Square

NOTHING = Labelled([], {"common": 0, "rare": 0}, {})
COHORT_STAGES = ("inventory", "cohort", "validate")


def squares(count, kind=0, slide="a", site="", doubt=0.1, shares=(1, 0)):
    """Squares that look alike. Their row tells their kind."""
    looks = np.eye(4)[kind] + np.random.default_rng(kind).normal(0, 0.05, (count, 4))
    shares = shares and np.array(shares, float)
    return [Square(slide, site, kind, i, 8, look, doubt, shares) for i, look in enumerate(looks)]


def kinds(picks):
    return [pick.square.row for pick in picks]


def test_without_a_model_each_kind_of_tissue_gets_a_square_the_commonest_first():
    free = [s for kind, n in enumerate([5, 20, 10]) for s in squares(n, kind, shares=None)]
    assert kinds(choose(free, NOTHING, 3)) == [1, 2, 0]
    assert len({pick.square.look.tobytes() for pick in choose(free, NOTHING, 99)}) == len(free)


@pytest.mark.parametrize(
    ("changes", "labelled", "reason"),
    [
        ({}, NOTHING._replace(squares=squares(3)), "cover least"),
        ({"doubt": 0.5}, NOTHING, "unsure"),
        ({"shares": (0, 1)}, Labelled([], {"common": 999, "rare": 9}, {}), "may hold rare"),
        ({"site": "new"}, NOTHING._replace(site_patches={"": 9999}), "site has no labels"),
    ],
)
def test_a_smaller_group_comes_first_only_for_a_reason(changes, labelled, reason):
    assert kinds(choose(squares(20) + squares(5, 1), NOTHING, 1)) == [0]
    (pick,) = choose(squares(20) + squares(5, 1, **changes), labelled, 1)
    assert pick.square.row == 1
    assert reason in pick.reasons[0]


def test_a_rare_class_does_not_take_a_whole_round():
    free = [s for i in range(20) for s in squares(3, i % 2, str(i), shares=(1 - i % 2, i % 2))]
    picked = Counter(kinds(choose(free, Labelled([], {"common": 10**6, "rare": 0}, {}), 20)))
    assert picked[1] >= 10 and picked[0] >= 1


def test_no_square_lies_on_glass_ink_damage_or_labels(pink_noise):
    pixels, tissue = pink_noise(80, 480), np.ones((10, 60), bool)
    damaged, taken = np.zeros((2, 10, 60), bool)
    pixels[:, 80:120], tissue[:, 10:15] = 245, False
    pixels[:, 160:176], tissue[:, 20:22] = (20, 90, 40), False
    damaged[3, 33], taken[0, 49] = True, True
    pixels[:, 400:416], tissue[:, 50:52] = 245, False  # a little glass does no harm
    ground = Ground("a", "", tissue, damaged, taken, lambda x, y, w, h: pixels[y:, x:][:h, :w])
    assert sorted(each.column for each in Grid(ground, 10, 0).free_squares(None)) == [0, 50]


def test_the_shortlist_of_a_large_slide_keeps_its_one_rare_and_one_doubtful_square(pink_noise):
    tissue, tile = np.ones((400, 400), bool), pink_noise(32, 32)
    classes, certainty = np.zeros((400, 400), np.uint8), np.full((400, 400), 255, np.uint8)
    classes[100:102, 200:204], certainty[8:12, 40:44] = 1, 102
    grid = Grid(Ground("a", "", tissue, ~tissue, ~tissue, lambda *_: tile), 4, 0)
    found = {(s.row, s.column): s for s in grid.free_squares(Guess(classes, certainty, 2))}
    assert len(found) < 50
    assert found[100, 200].shares.tolist() == [0.5, 0.5]
    assert found[8, 40].doubt == pytest.approx(0.6)


@pytest.mark.parametrize("side", [4, 14, 64])
def test_outlines_are_few_and_simple_and_follow_the_map(side):
    rng = np.random.default_rng(side)
    smooth = ndimage.gaussian_filter(rng.normal(size=(3, side, side)), (0, side / 8, side / 8))
    truth = np.uint8([0, 4, 255])[smooth.argmax(axis=0)]
    speckled = np.where(rng.random(truth.shape) < 0.05 * (side == 64), np.uint8(7), truth)
    values, areas = zip(*simple_outlines(speckled), strict=True)
    assert len(areas) < 15 and shapely.get_num_coordinates(areas).sum() < 200
    assert shapely.is_valid(areas).all() and 7 not in values
    assert shapely.union_all(areas).area == sum(shapely.area(areas)) == side**2
    y, x = np.indices(truth.shape) + 0.5
    pairs = zip(values, areas, strict=True)
    assert sum((truth[shapely.intersects_xy(a, x, y)] == v).sum() for v, a in pairs) > 0.9 * side**2


@pytest.fixture
def suggested(monkeypatch):
    """Runs the command in a study, and returns the newest list."""

    def run(study, folder, **options):
        monkeypatch.chdir(study)
        monkeypatch.setenv("DVC_ROOT", str(study))
        suggest(folder, **options)
        return read_frame(max(folder.glob("*.csv")))

    return run


def frames_of(listing):
    return [
        (row.slide_id, shapely.box(row.x_px, row.y_px, *np.add((row.x_px, row.y_px), row.side_px)))
        for row in listing.itertuples()
    ]


def test_the_loop_in_a_study(smoke_copy, suggested, run_stages, tmp_path, capsys):
    study, out = smoke_copy, tmp_path / "squares"
    inputs, split = study / "data/synthesize", study / "data/split"
    classes = ClassSettings(**read_yaml(study / "params.yaml")["classes"])

    def state(*stages):
        """The cases, and the annotation files of each split, after these stages."""
        if stages:
            run_stages(study, *stages)
        parts = {n: read_frame(split / f"histo_{n}.csv") for n in ("train", "calibration", "test")}
        files = {name: rows.annotation_md5.tolist() for name, rows in parts.items()}
        return read_frame(split / "cases.csv").set_index("case_id"), files

    cases, files = state()
    first = suggested(study, out, squares=8, slides=12)
    case_of = read_frame(split / "slides.csv").set_index("slide_id").case_id
    picked = cases.loc[case_of[first.slide_id]]
    assert len(first) == 8 and first.why.notna().all() and first.certainty.between(0, 1).all()
    assert not (picked.held_out | picked.histo_calibration).any()

    # Untouched files change nothing, even when one is given a held-out slide's name.
    rater = inputs / "annotations/simulated_rater_1"
    for name in set(first.file):
        shutil.copy(out / name, rater)
    for test_set in (cases.tmb_test, cases.histo_test):
        held_out = case_of.index[case_of.isin(cases.index[test_set])][0]
        corner = json.loads((out / first.file[(first.x_px + first.y_px).argmin()]).read_text())
        for feature in corner["features"]:  # with the slide's size, the file would be refused
            feature["properties"].pop("measurements", None)
        (inputs / f"annotations/{held_out}.geojson").write_text(json.dumps(corner))
    capsys.readouterr()
    new_cases, new_files = state("inventory", "cohort", "split")
    assert "outlines that nobody confirmed are no labels" in capsys.readouterr().out
    assert new_cases.equals(cases) and new_files == files
    for file in (inputs / "annotations").glob("*.geojson"):
        file.unlink()

    # One square is confirmed, on a slide that had no labels.
    chosen = next(first[~picked.histo_train.to_numpy()].itertuples())
    content = json.loads((rater / chosen.file).read_text())
    for feature in content["features"]:
        if feature["properties"].get("name") == f"lungtmb square {chosen.square}":
            feature["properties"]["classification"] = {"name": "confirmed square"}
    (rater / chosen.file).write_text(json.dumps(content))
    new_cases, new_files = state("inventory", "cohort", "split")
    tests = ["held_out", "histo_test", "tmb_test", "unseen_sites"]
    assert new_cases[tests].equals(cases[tests]) and new_files["test"] == files["test"]
    rows = pd.concat(read_frame(split / f"histo_{part}.csv") for part in ("train", "calibration"))
    (slide,) = annotated_slides(rows[rows.slide_id == chosen.slide_id], inputs, classes)
    (labels,) = slide.raters
    left, top, side = (
        round(px * slide.file.mpp / 8) for px in (chosen.x_px, chosen.y_px, chosen.side_px)
    )
    inside = labels[top : top + side, left : left + side]
    assert (inside >= 0).sum() == (labels >= 0).sum() > side**2 / 2
    names = read_frame(study / "data/map_slides/cells.csv").columns[1:]
    with Image.open(study / f"data/map_slides/maps/{chosen.slide_id}.png") as picture:
        mapped = np.asarray(picture)[top : top + side, left : left + side]
    known = (inside >= 0) & (mapped < len(names))
    assert np.mean(names[mapped[known]] == np.array(classes.names)[inside[known]]) > 0.8

    # The next round replaces no file, and repeats no place.
    written = {file: file.read_bytes() for file in out.iterdir()}
    second = suggested(study, out, squares=30, seed=1)
    assert all(file.read_bytes() == content for file, content in written.items())
    assert not set(first.file) & set(second.file)
    pairs = [(a, b) for s, a in frames_of(first) for t, b in frames_of(second) if s == t]
    assert pairs and all((a & b).area < 0.02 * a.area for a, b in pairs)


def test_a_borrowed_model_draws_the_outlines_before_any_training(
    smoke_copy, suggested, run_stages, tmp_path, capsys
):
    lender = SavedModel.load(shutil.move(smoke_copy / "data/model", smoke_copy / "local/inputs/m"))
    for stage in ("split", "train_histology", "calibrate", "map_slides"):
        shutil.rmtree(smoke_copy / "data" / stage)
    set_params(smoke_copy, {"borrow.model": "m", "borrow.sha256": lender.sha256})
    run_stages(smoke_copy, "borrow")
    (name,) = suggested(smoke_copy, tmp_path / "out", squares=1, slides=2).file
    frame, *outlines = read_annotations(tmp_path / "out" / name)
    assert outlines and all(frame.geometry.covers(each.geometry) for each in outlines)
    assert "until borrow.train_further is true" in capsys.readouterr().out


@pytest.mark.slow
def test_a_study_of_slides_alone_gets_varied_squares(
    new_study, run_stages, suggested, pink_noise, tmp_path
):
    changes = {"source": "own", "tables": [], "annotations": None}
    study = new_study(tmp_path, {f"inputs.{key}": value for key, value in changes.items()})
    inputs, out = study / "local/inputs", tmp_path / "squares"
    (inputs / "slides").mkdir()
    for seed, name in enumerate("abc"):
        Image.fromarray(pink_noise(256, 256, seed)).save(inputs / f"slides/{name}.png")
    listed = "slide,case_id,mpp,split\na.png,a,1,train\nb.png,b,1,train\nc.png,c,1,test\n"
    (inputs / "slide_list.csv").write_text(listed)
    with pytest.raises(InputError, match="Run `dvc repro validate`"):
        suggested(study, out)
    run_stages(study, "check", "synthesize", *COHORT_STAGES)

    listing = suggested(study, out, squares=4)
    assert Counter(listing.slide_id) == {"a": 2, "b": 2} and set(listing.side_px) == {64}
    assert len(list(study.glob("local/work/tiles/*/survey.json"))) == 2  # kept for the next round
    assert (study / listing.slide[0]).samefile(inputs / f"slides/{listing.slide_id[0]}.png")
    features = json.loads((out / listing.file[0]).read_text())["features"]
    assert {each["properties"]["classification"]["name"] for each in features} == {
        "unconfirmed square"
    }
    assert suggested(study, tmp_path / "again", squares=4).equals(listing)
    with pytest.raises(InputError, match="No square of 512 µm is left"):
        suggested(study, out, side_um=512)

    # Squares among the annotations are earlier ones too, whatever the output folder.
    shutil.copytree(out, inputs / "outlines")
    set_params(study, {"inputs.annotations": "outlines"})
    rest = suggested(study, tmp_path / "rest", squares=99)
    assert len(rest) == 2 * 16 - 4 and ".suggested-2-" in rest.file[0]

    (inputs / "slide_list.csv").write_text(listed.replace("b,1,train", "b,1,test"))
    with pytest.raises(InputError, match="tables have changed"):
        suggested(study, out)
