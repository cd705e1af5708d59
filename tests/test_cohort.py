import os
import sys

import pandas as pd
import pytest
from PIL import Image

from lungtmb.cohort import inventory
from lungtmb.cohort.assembly import assemble_cohort, overview
from lungtmb.cohort.expectations import cohort_suites, faults_of_thresholds
from lungtmb.cohort.gate import enforce
from lungtmb.cohort.settings import CLINICAL, InputSettings, Thresholds
from lungtmb.cohort.slide_list import read_slide_list
from lungtmb.cohort.target import Target, settled_targets
from lungtmb.errors import InputError
from lungtmb.pipeline import checksums
from lungtmb.tables.register import Register
from lungtmb.tables.settings import Reading
from lungtmb.tmb.blocks import Available, feature_blocks

TCGA_SLIDE = "TCGA-05-4244-01Z-00-DX1.svs"


def named(**names):
    nothing = {"tables": [], "manifest": None, "slide_list": None, "annotations": None}
    nothing["features"] = {}
    return InputSettings(**{"source": "own", "slides": "slides"} | nothing | names)


@pytest.fixture
def study(tmp_path, write_svs, pink_noise, profile):
    """Writes slides and text files as a study's inputs, and assembles them."""

    def assemble(slides, texts, changes=None, /, **names):
        params = profile("smoke", {"classes.colors": {"solid": "#004080"}} | (changes or {}))
        for seed, name in enumerate(slides):
            (tmp_path / "slides" / name).parent.mkdir(parents=True, exist_ok=True)
            write_svs(tmp_path / "slides" / name, pink_noise(64, 64, seed), 0.5)
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
        inputs = named(**names)
        files = inventory.take_inventory(tmp_path, inputs, params.tables)
        return assemble_cohort(tmp_path, files, inputs, params.tables, params.classes)

    return assemble


@pytest.fixture
def problems(tmp_path):
    """What the gate has against a cohort."""

    def check(cohort, threshold=323):
        suites = cohort_suites(cohort.cases, cohort.slides, cohort.annotations, Target(threshold))
        try:
            enforce(suites, tmp_path / "docs")
        except InputError as error:
            return list(error.problems)
        return []

    return check


def test_the_inventory_reads_a_file_once_and_notices_a_swap(tmp_path, monkeypatch):
    path = tmp_path / "slides" / "a.svs"
    path.parent.mkdir()
    path.write_bytes(b"abc")
    reads, real_md5 = [], checksums.file_md5
    monkeypatch.setattr(checksums, "file_md5", lambda path: reads.append(path) or real_md5(path))
    for _ in range(2):
        listed = inventory.take_inventory(tmp_path, named())["slides"]
        assert listed == {"slides/a.svs": "900150983cd24fb0d6963f7d28e17f72"}
    assert reads == [path]

    before = path.stat()
    path.write_bytes(b"abd")
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock ticks coarsely
        os.utime(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert inventory.take_inventory(tmp_path, named())["slides"] != listed


def test_missing_inputs_are_all_named(tmp_path):
    (root := tmp_path / "in").mkdir()
    (root / "b.csv").symlink_to("exports/b.csv")
    (root / "slides").mkdir()
    (root / "marks").mkdir()
    (root / "marks/a.xml").touch()
    (root / "marks/ben").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError) as raised:
        inventory.take_inventory(root, named(tables=["a.csv", "b.csv"], annotations="marks"))
    expected = ["a.csv: no such file", "b.csv, which is missing; link it by its full path"]
    expected += ["not a folder of slides", "is its disk mounted", "holds b.csv, marks, slides."]
    assert all(part in line for part, line in zip(expected, raised.value.problems, strict=True))


def test_the_synthetic_cohort_never_stands_in_for_linked_files(tmp_path):
    generated, linked = tmp_path / "generated", tmp_path / "local/inputs"
    for path in (generated / "clinical.csv", linked / "start.safetensors"):
        path.parent.mkdir(parents=True)
        path.touch()

    def take(table):
        inputs = named(source="synthetic", tables=[table], slides=None)
        return inventory.take_inventory(generated, inputs)

    assert list(take("clinical.csv")["tables"]) == ["clinical.csv"]
    with pytest.raises(InputError, match=r"inputs\.source is synthetic"):
        take("mine.xlsx")
    (linked / "clinical.csv").touch()
    with pytest.raises(InputError, match=r"Your clinical\.csv would not be read"):
        take("clinical.csv")


def test_tcga_names_need_no_slide_list(study, problems):
    table = "case_id,mutation count\nTCGA-05-4244,100\nTCGA-44-0001,400\n"
    slides = [f"uuid/{TCGA_SLIDE}", "TCGA-44-0001-01A-01-TS1.svs"]
    cohort = study(slides, {"t.csv": table}, tables=["t.csv"])
    assert cohort.slides.excluded.fillna("").tolist() == ["frozen section", ""]
    assert cohort.cases.excluded.fillna("").tolist() == ["", "no diagnostic slide"]
    assert cohort.cases.site.tolist() == ["05", "44"]
    assert problems(cohort) == []


def test_the_slide_list_gives_case_scale_split_and_exclusion(study):
    listing = "slide,case_id,mpp,split,exclude\na.svs,007,0.25,Test,\nb.svs,8,,,Mr X's is blurred\n"
    slides = study(["a.svs", "b.svs", "c.svs"], {"l.csv": listing}, slide_list="l.csv").slides
    assert slides.loc[0, ["case_id", "mpp", "split"]].tolist() == ["007", 0.25, "held_out"]
    assert slides.excluded[1:].tolist() == ["excluded in the slide list", "not in the slide list"]


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("slide,case_id\nz.svs,1\n", "row 2: there is no slide 'z.svs'"),
        ("slide,case_id\na.svs,1\na.svs,2\n", "row 3: 'a.svs' is listed twice"),
        ("slide,case_id,split\na.svs,1,maybe\n", "row 2, column split: 'maybe'"),
        ("slide,case_id,slide_id\na.svs,1,../x\n", "row 2, column slide_id: .* may hold only"),
        ("slide,case_id,Why excluded\na.svs,1,x\n", "'Why excluded' is not understood"),
        ("slide,case_id\na.svs,02\nb.svs,2\n", "row 3: slides/b.svs: case '2' looks like '02'"),
        ("slide,case,mpp\nz.svs,1,\nb.svs,2,9\n", "(?s)no slide 'z.svs'.*too coarse"),
        ("slide,case_id\na.svs,\nb.svs,\n", "`case_id` in a slide list.*: a.svs, b.svs"),
    ],
)
def test_a_faulty_slide_list_is_refused_by_row(study, listing, message):
    with pytest.raises(InputError, match=message):
        study(["a.svs", "b.svs"], {"l.csv": listing}, slide_list="l.csv")


def test_a_tcga_slide_is_refused_for_another_patients_case(study):
    def listed(row):
        return study([TCGA_SLIDE], {"l.csv": f"slide,case,exclude\n{row}\n"}, slide_list="l.csv")

    with pytest.raises(InputError, match=r"row 2: .*of case TCGA-05-4244, not TCGA-99-0001"):
        listed(f"{TCGA_SLIDE},TCGA-99-0001,")
    assert listed(f"{TCGA_SLIDE},TCGA-99-0001,mixed up").slides.excluded.notna().all()
    assert listed(f"{TCGA_SLIDE},tcga-05-4244,").slides.case_id.tolist() == ["TCGA-05-4244"]


def test_a_scale_far_from_the_files_own_is_warned_of(study, capsys):
    listing = "slide,case,mpp\na.svs,1,0.25\nb.svs,2,0.52\n"
    study(["a.svs", "b.svs"], {"l.csv": listing}, slide_list="l.csv")
    (warning,) = [line for line in capsys.readouterr().out.splitlines() if "overrides" in line]
    assert "row 2: mpp 0.25 overrides the file's own 0.5" in warning


def test_a_table_may_be_named_spatial_unless_those_features_are_on(profile):
    changes = {
        "inputs.features": {"spatial": {"file": "f.csv", "columns": ["x"]}},
        "stage_two.models.mine": ["spatial", "clinical"],
    }
    assert "mine" in profile("smoke", changes).stage_two.models
    training = pd.DataFrame({name: [1] for name in [*CLINICAL, "spatial.x"]})
    assert feature_blocks(training, ["spatial.x"], {})["spatial"] == Available(["spatial.x"])
    with pytest.raises(InputError, match="the name spatial is taken"):
        profile("smoke", changes | {"features.spatial.enabled": True})


def test_annotations_find_their_slide_and_rater(study, tmp_path):
    for name in (f"ann/{TCGA_SLIDE[:-4]}", f"ben/{TCGA_SLIDE}"):
        (tmp_path / "marks" / name).parent.mkdir(parents=True)
        Image.new("RGB", (8, 8), "#004080").save(tmp_path / "marks" / f"{name}.png")
    found = study([TCGA_SLIDE], {}, annotations="marks").annotations
    assert found[["rater", "classes"]].to_numpy().tolist() == [["ann", "solid"], ["ben", "solid"]]
    with pytest.raises(InputError, match="no slide has the ID 'stray'"):
        study([], {"marks/stray.geojson": "[]"}, annotations="marks")


def test_the_gate_lists_every_problem(study, problems, tmp_path):
    study([f"x/{TCGA_SLIDE}", f"y/{TCGA_SLIDE}"], {})
    (tmp_path / "slides/copy.svs").write_bytes((tmp_path / "slides/x" / TCGA_SLIDE).read_bytes())
    listing = (
        f"slide,case_id,split,source\nx/{TCGA_SLIDE},1,train,own\ny/{TCGA_SLIDE},1,test,far\n"
        "copy.svs,2,,\n"
    )
    found = "\n".join(problems(study([], {"l.csv": listing}, slide_list="l.csv")))
    for rule in ("share an ID", "same content", "several sources", "both sides"):
        assert rule in found
    assert "l.csv, row 4: slides/copy.svs" in found


def test_the_gate_notices_a_threshold_in_the_wrong_unit(study, problems):
    table = "case_id,mutation count\n" + "".join(f"c{n},{20 * n + 20}\n" for n in range(30))
    cohort = study([], {"t.csv": table}, tables=["t.csv"], slides=None)
    assert problems(cohort) == []
    assert "share of TMB-high cases is implausible" in problems(cohort, threshold=10)[0]


def test_a_small_cohort_may_be_all_low_but_not_in_another_unit(study, problems):
    table = "case_id,mutation count\n" + "".join(f"c{n},{20 * n + 20}\n" for n in range(15))
    cohort = study([], {"t.csv": table}, tables=["t.csv"], slides=None)
    assert problems(cohort) == []
    assert "far from the threshold" in problems(cohort, threshold=10)[0]


def test_the_overview_names_values_and_classes_that_no_case_has(study, tmp_path):
    (tmp_path / "marks").mkdir()
    Image.new("RGB", (8, 8), "#004080").save(tmp_path / "marks/a.png")
    table = {"t.csv": "case_id,site,age,sex,Stadium,smoking,Mutaton count\na,x,60,F,I,never,9\n"}
    cohort = study(["a.svs"], table, tables=["t.csv"], annotations="marks")
    lines = "\n".join(overview(cohort, ["acinar", "solid"]))
    assert "No stage or burden is known." in lines
    assert "Nobody annotated acinar," in lines


def test_a_slide_finds_its_case_however_an_accent_is_stored(study):
    cohort = study(["Zoe\u0308.svs"], {"t.csv": "case_id,age\nZoe\u0308,60\n"}, tables=["t.csv"])
    assert cohort.slides.case_id.tolist() == cohort.cases.case_id.tolist() == ["Zo\u00eb"]


def test_a_source_is_one_however_it_is_typed(study):
    listing = "slide,case,source\na.svs,1,OWN.\nb.svs,2,St Mary\nc.svs,3,st_mary\n"
    slides = study(["a.svs", "b.svs", "c.svs"], {"l.csv": listing}, slide_list="l.csv").slides
    assert slides.source.tolist() == ["own", "St Mary", "St Mary"]


def test_the_slide_list_may_head_its_cases_as_the_tables_do(tmp_path):
    (tmp_path / "l.csv").write_text("slide,MRN\na.svs,007\n")
    register = Register([], Reading(columns={"case_id": "MRN"}))
    assert read_slide_list(tmp_path / "l.csv", register)[0].case_id == "007"


def declared(study, text):
    tables = {"t.csv": "case_id,age\n007,60\nTCGA-05-4244,61\nc,62\n", "f.csv": text}
    features = {"genes": {"file": "f.csv", "columns": ["TP53", "KRAS"]}}
    return study([], tables, tables=["t.csv"], slides=None, features=features).features


def test_a_feature_table_joins_by_case_and_gives_only_the_declared_columns(study):
    text = "Sample ID;OS;tp53;KRAS\nTCGA-05-4244-01;9;1,5;NA\nTCGA-05-4244-11;9;0;0\n"
    text += "007;9;2;3\nz;9;4;4\n"
    assert declared(study, text).set_index("case_id").fillna(-1).to_dict("index") == {
        "007": {"genes.TP53": 2, "genes.KRAS": 3},
        "TCGA-05-4244": {"genes.TP53": 1.5, "genes.KRAS": -1},
        "c": {"genes.TP53": -1, "genes.KRAS": -1},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,TP53\nc,1\n", "no column is named 'KRAS'"),
        ("id,TP53,KRAS\nc,yes,1\n007,0,1\n", "row 2, column TP53: 'yes'"),
        ("id,TP53,KRAS\nc,12%,1\n", "(?s)row 2, column TP53: '12%'.*features.genes.categories"),
        ("id,TP53,KRAS\nc,1,1\nc,0,1\n", "row 3, .*case c has other values"),
        ("id,TP53,KRAS\nc,1,1\n7,1,1\n", "case '7' looks like '007'"),
        ("id,TP53,KRAS\nz,1,1\n", "none of its cases is in the cohort"),
    ],
)
def test_a_faulty_feature_table_is_refused(study, text, message):
    with pytest.raises(InputError, match=message):
        declared(study, text)


def test_a_slide_list_alone_finds_files_beside_it_or_anywhere(study, tmp_path, tmp_path_factory):
    far = tmp_path_factory.mktemp("scanner") / "b.svs"
    study(["TCGA-05-4244.svs", "TCGA-05-4245.svs"], {})
    (tmp_path / "slides/TCGA-05-4245.svs").rename(far)
    listing = f"File;Patient ID\nslides\\TCGA-05-4244.svs;1\n{far};2\n"
    slides = study([], {"l.csv": listing}, slides=None, slide_list="l.csv").slides
    assert dict(zip(slides.case_id, slides.path, strict=True)) == {
        "1": "slides/TCGA-05-4244.svs",
        "2": str(far),
    }


def test_a_sample_barcode_in_the_slide_list_means_its_patient(study):
    second = TCGA_SLIDE.replace("DX1", "DX2")
    listing = f"slide,case_id\n{TCGA_SLIDE},TCGA-05-4244-01\n{second},\n"
    cohort = study([TCGA_SLIDE, second], {"l.csv": listing}, slide_list="l.csv")
    assert cohort.cases.case_id.tolist() == ["TCGA-05-4244"]


def test_dots_spaces_and_accents_keep_slides_apart(study, problems):
    names = ["a.1.svs", "a.2.svs", "Mu\u0308ller 3.svs"]
    listing = "slide,case\na.1,x\na.2.svs,x\nM\u00fcller 3.svs,y\n"
    cohort = study(names, {"l.csv": listing}, slide_list="l.csv")
    assert cohort.slides.case_id.tolist() == ["y", "x", "x"]
    assert problems(cohort) == []


def test_faults_of_tables_slides_and_annotations_come_together(study, tmp_path):
    study([TCGA_SLIDE], {})
    (tmp_path / "marks").mkdir()
    texts = {
        "t.csv": "case_id,stage\nx,T2N0\n",
        "slides/TCGA-05-0001-01Z-00-DX1.svs": "truncated",
        f"marks/{TCGA_SLIDE[:-4]}.geojson": "{",
    }
    with pytest.raises(InputError, match=r"(?s)T2N0.*0001-01Z-00-DX1\.svs.*DX1\.geojson"):
        study([], texts, tables=["t.csv"], annotations="marks")


def test_slides_whose_cases_are_in_no_table_are_noticed(study, problems, capsys):
    texts = {"t.csv": "case_id,age\n007,60\n8,61\n", "l.csv": "slide,case\na.svs,9\nb.svs,8\n"}
    names = {"tables": ["t.csv"], "slide_list": "l.csv"}
    assert problems(study(["a.svs", "b.svs"], texts, **names)) == []
    assert "in no table; check the spelling of its ID\n  l.csv, row 2" in capsys.readouterr().out
    nothing_joins = study([], {"l.csv": "slide,case\na.svs,9\nb.svs,10\n"}, **names)
    assert "no slide's case is in the tables" in problems(nothing_joins)[0]


def test_data_docs_hold_no_text_of_the_users_and_no_beacon(study, problems, tmp_path):
    listing = "slide,case_id,slide_id\na.svs,<b>Smith,Smith1\nb.svs,<b>Smith,Smith1\n"
    assert problems(study(["a.svs", "b.svs"], {"l.csv": listing}, slide_list="l.csv"))
    pages = "".join(page.read_text() for page in (tmp_path / "docs").rglob("*.html"))
    assert "slides share an ID" in pages
    assert "Smith" not in pages
    assert "amazonaws" not in pages
    assert "static/" not in pages  # which is removed


@pytest.mark.slow
def test_libraries_that_the_gate_postpones_load_when_an_expectation_needs_them(run, tmp_path):
    program = """
import sys, pathlib, pandas as pd
from lungtmb.cohort.expectations import Suite, gxe
from lungtmb.cohort.gate import enforce
assert not {"scipy.stats", "altair"} & sys.modules.keys()
even = {"values": [0, 1], "weights": [0.5, 0.5]}
rule = gxe.ExpectColumnKLDivergenceToBeLessThan(column="a", partition_object=even, threshold=0.01)
enforce([Suite("a", pd.DataFrame({"a": [0, 1]}), pd.Series(), [rule])], pathlib.Path("docs"))
assert {"scipy.stats", "altair"} <= sys.modules.keys()
"""
    run(tmp_path, sys.executable, "-c", program)


def test_a_table_may_be_a_folder_of_maf_files_and_needs_no_brackets(tmp_path):
    for case in "AB":
        (tmp_path / "mafs" / case).mkdir(parents=True)
        text = f"Tumor_Sample_Barcode\tVariant_Classification\n{case}\tSplice_Site\n"
        (tmp_path / "mafs" / case / "calls.maf").write_text(text)
    found = inventory.take_inventory(tmp_path, named(tables="mafs", slides=None))
    assert list(found["tables"]) == ["mafs/A/calls.maf", "mafs/B/calls.maf"]


def test_a_slide_of_several_files_changes_with_any_of_them(tmp_path):
    (tmp_path / "slides/a").mkdir(parents=True)
    (tmp_path / "slides/a.mrxs").write_text("header")
    inventories = []
    for pixels in ("these", "others"):
        (tmp_path / "slides/a/Data0000.dat").write_text(pixels)
        inventories.append(inventory.take_inventory(tmp_path, named())["slides"])
    assert list(inventories[0]) == ["slides/a.mrxs"]
    assert inventories[0] != inventories[1]


@pytest.mark.parametrize(
    ("folder", "expected"), [("slides", ["a.xml"]), ("slides/marks", ["a.png"])]
)
def test_annotations_may_lie_among_the_slides(tmp_path, folder, expected):
    (tmp_path / folder).mkdir(parents=True)
    for path in ("slides/a.tif", f"{folder}/{expected[0]}"):
        (tmp_path / path).write_text(path)
    found = inventory.take_inventory(tmp_path, named(annotations=folder))
    assert list(found["slides"]) == ["slides/a.tif"]
    assert list(found["annotations"]) == [f"{folder}/{name}" for name in expected]


def excluded(tmp_path, *words, **reading):
    rows = [f"{number}.svs;0,252;{word}" for number, word in enumerate(words)]
    (tmp_path / "l.csv").write_text(
        "\n".join(["Slide;mpp (um/px);Exclude (reason)", *rows, "Total;;"])
    )
    entries = read_slide_list(tmp_path / "l.csv", Register([], Reading(**reading)))
    assert {entry.mpp for entry in entries} == {0.252}
    return [bool(entry.left_out) for entry in entries]


def test_any_reason_excludes_a_slide_and_a_denial_or_a_missing_value_does_not(tmp_path):
    reasons = ["blurred", "no tumour", "missing label", "x", "1", "TRUE", "Ja", "✓", "ink"]
    denials = ["", "No.", "keep", "0,0", "n/a", "-", "FALSO", "nej", "Not excluded", "#N/A", "nan"]
    denials += ["NULL", "<NA>", "\N{EM DASH}", "None", "'--"]
    assert excluded(tmp_path, *reasons) == [True] * len(reasons)
    assert excluded(tmp_path, *denials) == [False] * len(denials)


@pytest.mark.parametrize("word", ["missing", "unknown", "?", "maybe", "yok", "no, fine", "#REF!"])
def test_a_word_that_may_or_may_not_exclude_needs_a_meaning(tmp_path, word):
    with pytest.raises(InputError, match=r"row 2, .* unclear whether this excludes"):
        excluded(tmp_path, word)
    for meaning in (True, False):
        assert excluded(tmp_path, word, values={"exclude": {word: meaning}}) == [meaning]


def test_a_test_date_is_no_split_but_a_column_of_marks_may_be(study):
    listing = "slide,case,Test date,External ID,Test\na.svs,1,2020,E1,{}\n"
    assert len(study(["a.svs"], {"l.csv": listing.format("panel")}, slide_list="l.csv").slides)
    with pytest.raises(InputError, match="'Test' is not understood"):
        study([], {"l.csv": listing.format("yes")}, slide_list="l.csv")


def reasons(rows, key):
    return dict(zip(rows[key], rows.excluded.fillna(""), strict=True))


def test_a_sample_that_is_no_primary_is_excluded_and_counted(study):
    table = "Patient,Sample,Sample type,Mutation count\n"
    table += "A,A1,Primary,10\nA,A2,Metastasis,90\nB,B1,Metastasis,90\nC,C1,,10\nD,D1,,10\n"
    listing = "slide,Sample ID,case,Tissue type\na1,A1,,\na2,A2,,\nb,,B,\n"
    listing += "c1,,C,Tumor\nc2,,C,Normal\nd1,,D,Normal\nd2,,D,\n"
    expected = {"a1": "", "a2": "metastasis", "b": "metastasis", "c1": ""}
    expected |= dict.fromkeys(["c2", "d1", "d2"], "normal tissue")
    texts, files = {"t.csv": table, "l.csv": listing}, [f"{name}.svs" for name in expected]
    cohort = study(files, texts, tables=["t.csv"], slide_list="l.csv")
    assert reasons(cohort.slides, "slide_id") == expected
    lost = "no primary tumour"
    assert reasons(cohort.cases, "case_id") == {"A": "", "B": lost, "C": "", "D": lost}
    assert "Rows set aside in t.csv: 2 metastasis." in overview(cohort, [])
    alone = study([], {}, tables=["t.csv"], slides=None)
    assert reasons(alone.cases, "case_id") == {"A": "", "B": lost, "C": "", "D": ""}
    assert alone.set_aside.to_numpy().tolist() == [
        ["t.csv", 3, "A", "metastasis"],
        ["t.csv", 4, "B", "metastasis"],
    ]


def test_a_study_selects_its_cases_slides_and_features_alike(study):
    texts = {"t.csv": "case,sample,Organ,stage\na,s1,lung,I\nb,s2,skin,Clark 3\n"}
    texts["f.csv"] = "sample,TP53\ns1,mut\ns2,odd\n"
    changes = {"tables.where": {"Organ": "lung"}, "tables.values": {"genes.TP53": {"mut": 1}}}
    features = {"genes": {"file": "f.csv", "columns": ["TP53"]}}
    changes["inputs.features"] = features
    cohort = study(["a.svs", "b.svs"], texts, changes, tables=["t.csv"], features=features)
    assert reasons(cohort.slides, "slide_id") == {"a": "", "b": "not selected"}
    assert cohort.features.to_numpy().tolist() == [["a", 1]]
    assert cohort.cases.case_id.tolist() == ["a"]


@pytest.mark.parametrize("field", ["weight", "genes.TP53"])
def test_a_meaning_needs_a_field(profile, field):
    with pytest.raises(InputError, match=field):
        profile("smoke", {"tables.values": {field: {"a": "b"}}})


def test_a_fault_of_a_case_that_the_manifest_leaves_out_stops_nothing(study):
    table = "case,stage\nTCGA-05-4244,I\nTCGA-AA-0001,Dukes B\n"
    texts = {"t.csv": table, "m.txt": f"id\tfilename\n1\t{TCGA_SLIDE}\n"}
    names = {"tables": ["t.csv"], "manifest": "m.txt"}
    for cohort in (study([], texts, slides=None, **names), study([TCGA_SLIDE], {}, **names)):
        assert cohort.cases.excluded.fillna("").tolist() == ["", "no diagnostic slide"]
        assert cohort.set_aside.reason.tolist() == ["not in the manifest"]
    with pytest.raises(InputError, match="Dukes B"):  # a slide of the user's own brings it back
        listing = {"l.csv": "slide,case\nown.svs,TCGA-AA-0001\n"}
        study(["own.svs"], listing, slide_list="l.csv", **names)


def test_thresholds_for_another_kind_of_burden_stop_the_run(study):
    def faults(text, primary, secondary):
        cases = study([], {"t.txt": text}, tables=["t.txt"], slides=None).cases
        thresholds = Thresholds(primary=primary, secondary=secondary)
        found = faults_of_thresholds(cases, settled_targets(None, thresholds, cases))
        return [fault.partition(":")[0].removeprefix("thresholds.") for fault in found]

    calls = "Tumor_Sample_Barcode\tVariant_Classification\n" + "a\tSplice_Site\n" * 250
    counts = "case,mutation count\na,250\n"
    assert faults(calls, 323, 200) == ["primary", "secondary"]
    assert faults(calls, 274, 200) == faults(counts, 10, 200) == ["secondary"]
    assert faults(counts, 323, 10) == ["secondary"]
    assert faults(calls, 322.5, 170) == faults(counts, 323, 200) == faults(counts, 10, 20) == []


def test_one_tcga_slide_can_be_excluded_without_listing_the_rest(study, tmp_path):
    study([TCGA_SLIDE], {})
    (tmp_path / "slides/TCGA-05-0001.svs").symlink_to("nowhere")
    listing = "slide,exclude\nTCGA-05-0001.svs,lost\nTCGA-05-0002.svs,never scanned\n"
    slides = study([], {"l.csv": listing}, slide_list="l.csv").slides
    assert slides.excluded.isna().tolist() == [False, True, False]
    with pytest.raises(InputError, match=r"0001\.svs"):
        study([], {})


def test_a_table_can_give_the_split_but_not_contradict_the_slide_list(study):
    table = {"t.csv": "case_id,age,Split\na,60,train\nb,61,Test\nc,62,\n"}
    cases = study([], table, tables=["t.csv"], slides=None).cases
    assert cases.split.fillna("").tolist() == ["development", "held_out", ""]
    listing = {"l.csv": "slide,split\na.svs,test\n"}
    with pytest.raises(InputError, match=r"row 2.*other side of the split"):
        study(["a.svs"], listing, tables=["t.csv"], slide_list="l.csv")


def test_the_sign_of_a_marker_tells_columns_apart(study):
    texts = {"t.csv": "case_id,age\na,60\n", "f.csv": "case,CD8-,CD8+\na,1,2\nMean,1,2\n"}
    features = {"cells": {"file": "f.csv", "columns": ["cd8+"]}}
    found = study([], texts, tables=["t.csv"], slides=None, features=features).features
    assert found.to_numpy().tolist() == [["a", 2]]


def test_files_that_nothing_reads_are_counted(tmp_path):
    for name in ("slides/a.svs", "slides/b.isyntax", "marks/a.qpdata", "marks/a_Solid.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    unread = inventory.count_unread(tmp_path, named(annotations="marks"))
    assert unread == {".isyntax": 1, ".qpdata": 1, ".jpg": 1}
