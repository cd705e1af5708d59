import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lungtmb.cohort.annotation_table import read_annotation_files
from lungtmb.errors import InputError
from lungtmb.pipeline.files import file_md5
from lungtmb.slides.annotations.labels import annotated_slides
from lungtmb.slides.settings import ClassSettings

CLASSES = ClassSettings(
    names=["acinar", "solid", "non_tumor"], tumor=["solid"], aliases={}, colors={"solid": 255}
)
DX = "TCGA-AB-1234-01Z-00-DX"


@pytest.fixture
def match(tmp_path, write_svs, pink_noise):
    """Each annotation is text, or a picture of 4 x 4 cells that is white in the given columns."""

    def read(slide_ids, annotations, excluded=()):
        for slide_id in slide_ids:
            write_svs(tmp_path / f"{slide_id}.svs", pink_noise(64, 64), 0.5)
        slides = pd.DataFrame(
            {"slide_id": i, "case_id": i, "path": f"{i}.svs", "md5": i} for i in slide_ids
        ).assign(source="own", mpp=0.5)
        slides["excluded"] = ["blurred" if i in excluded else None for i in slide_ids]
        for name, content in annotations.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                path.write_text(content)
            else:
                Image.fromarray(np.tile(np.isin(range(4), content), (4, 1))).convert("L").save(path)
        digests = {name: file_md5(tmp_path / name) for name in annotations}
        return read_annotation_files(tmp_path, digests, slides, CLASSES).merge(slides)

    return read


def test_a_raters_files_become_one_grid(match, tmp_path):
    masks = {"ann/1/s_Acinar.png": [0, 1], "ann/1/s_non_tumor.png": [1, 2], "ann/1/s_solid.png": []}
    table = match(["s"], masks | {"ben/1/s_solid.png": [0, 1]})
    assert table.rater.tolist() == ["ann/1"] * 3 + ["ben/1"]
    assert table.classes.tolist() == ["acinar non_tumor"] * 3 + ["solid"]
    (slide,) = annotated_slides(table, tmp_path, CLASSES)
    assert [grid[0].tolist() for grid in slide.raters] == [[0, -1, 2, -1], [1, 1, -1, -1]]


def test_a_folder_for_each_class_makes_no_further_raters(match):
    masks = {"m/ann/Solid/s_solid.png": [0], "m/ann/Acinar/s_acinar.png": [1], "m/ben/s.png": [0]}
    assert sorted(match(["s"], masks).rater) == ["ann", "ann", "ben"]


def test_a_slide_id_that_ends_in_a_class_is_no_mask(match):
    table = match(["s", "s_acinar"], {"m/s_acinar.png": [0]})
    assert table[["slide_id", "classes"]].to_numpy().tolist() == [["s_acinar", "solid"]]


def test_masks_of_tcga_slides_that_are_not_here_are_reported(match, capsys):
    masks = {f"m/{DX}{number}_Solid.png": [0] for number in (1, 2, 10)}
    table = match([f"{DX}10.0a1b", f"{DX}2.2c3d"], masks, excluded=[f"{DX}2.2c3d"])
    assert table.annotation_path.tolist() == [f"m/{DX}10_Solid.png"]
    assert capsys.readouterr().out.endswith(f"are here: {DX}1.\n")
    assert match(["s"], masks).empty


def test_all_faults_come_together(match):
    faults = {
        "m/t_solid.png": ([0], "no slide has the ID 't_solid'"),
        "m/s_fibrosis.png": ([0], "unknown class 'fibrosis'"),
        f"m/{DX}1_solid.png": ([0], f"fits {DX}1.a and {DX}1.b"),
        "m/s.xml": ("<", "not readable"),
        "m/s.json": ('{"type": "Point", "coordinates": [1, 1]}', "(skipped points: 1)"),
        "n/s_solid.png": ([], "labels no part of the slide"),
    }
    with pytest.raises(InputError) as raised:
        match(["s", f"{DX}1.a", f"{DX}1.b"], {name: fault[0] for name, fault in faults.items()})
    found = dict(problem.split(": ", 1) for problem in raised.value.problems)
    assert all(message in found[name] for name, (_, message) in faults.items())


def test_an_alias_cannot_take_a_classs_spelling():
    with pytest.raises(ValueError, match="spelt like another"):
        ClassSettings(**CLASSES.model_dump() | {"aliases": {"Solid ": "acinar"}})
