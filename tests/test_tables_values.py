import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lungtmb.tables import clinical, tcga
from lungtmb.tables.sample_types import parse_sample_type
from lungtmb.tables.values import is_missing, parse_number

READABLE = {
    parse_number: {"12,5": 12.5, "0,125": 0.125, "1.234": 1.234, "-2e3": -2000, " 7 ": 7},
    clinical.parse_age: {"64": 64, "64,5": 64.5, "64 years": 64, ">89": 90, ">90": 90, "90+": 90},
    clinical.parse_age_in_years_or_days: {"64": 64, "25752": 70},
    clinical.parse_sex: {"F": "female", "FEMALE": "female", "Male.": "male"},
    clinical.parse_stage: {
        **dict.fromkeys(
            ["IIIA", "3a", "Stage 3", "3.0", "pIIIB", "ypIIIA", "Stage ypIIIC", "pStage III"], 3
        ),
        **{"STAGE IA2": 1, "iv": 4, "Stage X": None, "not assessed": None},
    },
    clinical.parse_smoking: {
        "Lifelong Non-smoker": "never",
        "Never smoked": "never",
        "Current Smoker": "current",
        "Current reformed smoker for > 15 years": "former_over_15y",
        "Current Reformed Smoker for < or = 15 yrs": "former_within_15y",
        "Former (quit ≤15 years ago)": "former_within_15y",
        "Current Reformed Smoker, Duration Not Specified": "former",
        "Ex-smoker, >15 pack-years": "former",
        "ex-smoker, >15 years smoked": "former",
        "Former, smoked for more than 15 years": "former",
        "former smoker <15 pack-years": "former",
        "former, pack years > 15": "former",
        "quit smoking more than 15 years ago": "former_over_15y",
        "ex-smoker, smoking > 15 years": "former",
        "Smoker at Diagnosis": "current",
        "Smoking history not documented": None,
        "Ever Smoker": None,
        "former_over_15y": "former_over_15y",
        "former_within_15y": "former_within_15y",
    },
    clinical.parse_smoking_or_tcga_code: {
        "1": "never",
        "2": "current",
        "3.0": "former_over_15y",
        "4": "former_within_15y",
        "5": "former",
        "6": "current",
        "7": None,
    },
    clinical.parse_count: {"323": 323, "323.0": 323, "1,234": 1234, "0": 0}
    | {">322": ">=323", "< 5": "<5", "Failed QC": None},
    clinical.parse_per_megabase: {
        **{"1,234": 1.234, "7.5 mut/Mb": 7.5, "4 mutations per megabase": 4, "3 m/MB": 3},
        **{"<1": "<1", "≥ 20,5 Muts/Mb": ">=20.5", "less than 2": "<2", "<=3": "<=3"},
        **dict.fromkeys(["QNS", "Cannot Be Determined", "not tested", "Insufficient tissue"]),
        **dict.fromkeys(["Test not performed", "Failed (low purity)"]),
    },
}
UNREADABLE = {
    parse_number: ["1,234", "1.234,5", "inf", "nan", "1e999", "1_0", ""],
    clinical.parse_name: [
        "=A1",
        "+1",
        "-1",
        "@x",
        "1.23E+11",
        "1E+11",
        "Jul-19",
        "3-Mar",
        "1/7/2019",
    ],
    clinical.parse_age: ["0", "25752", "60-69"],
    clinical.parse_age_in_years_or_days: ["650", "1957"],
    clinical.parse_sex: ["1", "other"],
    clinical.parse_stage: ["T2N0", "cIIIA", "pT2", "0", "II/III", "2.5"],
    clinical.parse_smoking: [
        "2",
        "yes",
        "no",
        "Former/current smoker",
        "never quit",
        "past or present",
        "ex/never",
    ],
    clinical.parse_count: ["7.5", "1.234", "1,000", "-3"],
    clinical.parse_per_megabase: ["<", "high", "-1", "ND", "not detected", "<<1"],
}


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [(parse, *pair) for parse, values in READABLE.items() for pair in values.items()],
)
def test_reads(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text"), [(parse, text) for parse, texts in UNREADABLE.items() for text in texts]
)
def test_refuses(parse, text):
    with pytest.raises(ValueError):
        parse(text)


@settings(derandomize=True, database=None)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_float_reads_back(number):
    assert parse_number(repr(number)) == number


@settings(derandomize=True, database=None)
@given(st.integers(0, 99_999))
def test_a_decimal_comma_means_a_point(hundredths):
    text = f"{hundredths / 100:.2f}"
    assert parse_number(text.replace(".", ",")) == float(text)


@pytest.mark.parametrize(
    ("sample_type", "texts"),
    [
        ("primary tumour", ["Primary", "Primary Solid Tumor", "primary (non-metastatic)"]),
        ("tumour", ["Tumor/Normal pair", "tumour-normal", "Tumor with matched normal", "Biopsy"]),
        ("metastasis", ["Met", "Brain metastasis", "Metastasis site unspecified", "Metastatic"]),
        ("recurrence", ["Local Recurrence", "Recurrent Tumor", "relapse"]),
        ("normal tissue", ["Solid Tissue Normal", "adjacent normal lung", "Non-tumor tissue"]),
        ("another tumour", ["Prior primary", "Additional - New Primary"]),
        ("not tumour tissue", ["Cell Line", "Primary Xenograft Tissue", "cfDNA"]),
        (None, ["", "Not Reported", "Unspecified"]),
    ],
)
def test_sample_types(sample_type, texts):
    assert {parse_sample_type(text) for text in texts} == {sample_type}


@pytest.mark.parametrize("text", ["Lymph node", "abnormal", "non-primary", "primary or met", "2"])
def test_a_familiar_word_in_an_unknown_sample_type_decides_nothing(text):
    with pytest.raises(ValueError):
        parse_sample_type(text)


def test_missing_values():
    assert all(map(is_missing, ["", "NA", "'--", "--", "[Not Available]", "[Discrepancy]"]))
    assert not any(map(is_missing, ["0", "none", "-1", "[IIIA]"]))


def test_barcodes():
    assert tcga.case_of("tcga-zz-a001-01z-00-dx1.svs") == "TCGA-ZZ-A001"
    assert tcga.case_of("TCGA-ZZ-A0011") is None
    assert tcga.site_of("TCGA-NA-0001") == "NA"
    assert tcga.site_of("P-01-0001") is None


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("TCGA-ZZ-0001-01Z-00-DX1.abc.svs", None),
        ("TCGA-ZZ-0001-01Z-00-DXA.abc.svs", None),
        ("TCGA-ZZ-0001-01A-01-BS1.abc.svs", "frozen section"),
        ("TCGA-ZZ-0001-02Z-00-DX1.abc.svs", "not a primary tumour"),
        ("ward-7-TS1.svs", None),
    ],
)
def test_slide_exclusion(name, reason):
    assert tcga.slide_exclusion(name) == reason
