"""The vocabulary of sample types. A whole value must match: "non-metastatic" is no metastasis."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache

from lungtmb.tables import tcga
from lungtmb.tables.values import is_missing, words

PRIMARY = "primary tumour"
UNSTATED = "tumour"  # taken for the primary, unless something else tells
METASTASIS, RECURRENCE, NORMAL = "metastasis", "recurrence", "normal tissue"
OTHER_TUMOUR, OTHER_MATERIAL = "another tumour", "not tumour tissue"
NOT_PRIMARY = {METASTASIS, RECURRENCE, NORMAL, OTHER_TUMOUR, OTHER_MATERIAL}
USABLE = {None, PRIMARY, UNSTATED}
MOST_SPELLINGS = 30  # in a column of types; one with more is free text

TUMOUR = r"(tumou?r|cancer|carcinoma|adenocarcinoma|lesion)"
PAIRED = r"(matched |paired )?normal( pair(ed)?)?"
ORGAN = (
    r"(additional|distant( organ)?|regional|local|lymph node|nodal|brain|bone|liver|adrenal"
    r"|pleural|lung|skin)"
)
METHOD = (
    r"ffpe( scrolls| block| slides?)?|(fresh )?frozen|fresh|slides?|solid tissue|tissue|lung"
    r"|((core|needle|core needle|transbronchial|surgical|excisional) )?biopsy"
    r"|((surgical|wedge) )?resection|surgical|wedge|(lob|bilob|segment|pneumon)ectomy"
)
# Each may end in "tissue" or "sample". They cover the GDC's, cBioPortal's and GENIE's values.
VOCABULARY = {
    PRIMARY: rf"primary( solid| lung)?( {TUMOUR})?( no[nt] ?metastatic| site| ffpe| resection)?"
    rf"|(non ?metastatic|{TUMOUR}|lung) primary( {TUMOUR})?",
    UNSTATED: rf"(ffpe )?{TUMOUR}( only| ffpe|( with| and)? {PAIRED})?|(matched|paired) {TUMOUR}"
    rf" normal|non ?metastatic|not otherwise specified|{METHOD}",
    METASTASIS: rf"({ORGAN} )?(metasta(sis|ses|tic)|mets?)"
    rf"( {TUMOUR}| {ORGAN}| site unspecified| recurrence)?",
    RECURRENCE: r"((local|locoregional|distant|ffpe) )?(recurren(ce|t)|recurred|relapsed?)"
    rf"(( solid)? {TUMOUR})?|progression",
    NORMAL: rf"(({TUMOUR} )?adjacent |matched |solid tissue |blood derived |buccal cell "
    r"|bone marrow |lymphoid )?normal( lung| adjacent| blood)?"
    r"|non ?(tumou?r|neoplastic)|peritumou?ral|germline",
    OTHER_TUMOUR: rf"another {TUMOUR}|(prior|synchronous|subsequent|second|additional new) primary"
    r"|benign( neoplasms)?|premalignant",
    OTHER_MATERIAL: r"not tumou?r|cell lines?|(primary |cell line derived )?xenograft|pdx|organoid"
    r"|(expanded )?next generation cancer model|(whole |peripheral )?blood( nos)?|plasma|saliva"
    r"|c[ft]dna|(blood derived )?liquid biopsy|pleural (effusion|fluid)|control analyte",
}
BY_TCGA_CODE = {tcga.PRIMARY_TUMOUR: PRIMARY, "02": RECURRENCE, "05": OTHER_TUMOUR}
BY_TCGA_CODE |= dict.fromkeys(["06", "07"], METASTASIS)
BY_TCGA_CODE |= dict.fromkeys(["10", "11", "12", "13", "14"], NORMAL)
BY_DIAGNOSIS = {"true": [PRIMARY], "false": [OTHER_TUMOUR]}


@lru_cache(maxsize=1024)
def parse_sample_type(text: str) -> str | None:
    """The type of sample that a cell names, or None if blank. Raises ValueError if unknown."""
    if is_missing(text):
        return None
    phrase = words(re.sub(r"[(),/+&]", " ", text))
    for sample_type, pattern in VOCABULARY.items():
        if re.fullmatch(rf"({pattern})( tissue| sample)?", phrase):
            return sample_type
    raise ValueError(f"expected a type of sample: {', '.join(VOCABULARY)}")


def other_types_among(cells: Iterable[str]) -> set[str]:
    """If a column tells primary tumours from other samples, its spellings of the others."""
    if len(texts := set(cells)) > MOST_SPELLINGS:
        return set()
    types = {}
    for text in texts:
        with suppress(ValueError):
            types[text] = parse_sample_type(text)
    if PRIMARY not in types.values() and {"tumor", "tumour"}.isdisjoint(map(words, texts)):
        return set()  # such as a finding that is normal, or an outcome that is a recurrence
    return {text for text, each in types.items() if each in NOT_PRIMARY}


def implied_types(cells: Mapping[str, str]) -> list[str]:
    """The types that a row's TCGA barcodes give, and the GDC's mark of another diagnosis."""
    codes = tcga.sample_code(cells.get("sample", "")), tcga.sample_code(cells.get("case_id", ""))
    types = [BY_TCGA_CODE.get(code, OTHER_MATERIAL) for code in codes if code]
    return types + BY_DIAGNOSIS.get(cells.get("is_primary", "").casefold(), [])


def most_telling(types: list[str | None]) -> str | None:
    """The one type to go by, of all that a row gives. Anything but a primary weighs most."""
    if len(types) < 2:  # as in most tables
        return types[0] if types else None
    return min(types, key=lambda each: {None: 3, UNSTATED: 2, PRIMARY: 1}.get(each, 0))
