"""Read one value of a case from a cell. Each parser raises ValueError with what it expected."""

import re
import unicodedata

from lungtmb.tables.spelling import composed
from lungtmb.tables.values import parse_number

_MAX_AGE = 120
_DAYS_A_YEAR = 365.25
_SEXES = {"f": "female", "female": "female", "woman": "female"}
_SEXES |= {"m": "male", "male": "male", "man": "male"}
_STAGES = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "1": 1, "2": 2, "3": 3, "4": 4}
_STAGE = re.compile(r"p? ?(?:stage)? ?(iv|i{1,3}|[1-4])(?: ?[abc][1-3]?|[.,]0+)?")

_FORMER = r"(current )?(reformed|former|ex|exsmoker|quit|stopped|past|previous)\b(?!.*current)"
_FIFTEEN_YEARS = r"[ =]*(or ?(=|equal to) ?)?15 ?(y.*|\)?)"
_SMOKING = {  # the first match wins
    "never": r"(lifelong |lifetime )?(never|non ?smoker|never ?smoke[rd])( ?\(<.*\))?",
    "current": r"(current|active)( ?smoker)?|smoker",
    "former_over_15y": rf"{_FORMER}.*(>|≥|over|more than|greater than){_FIFTEEN_YEARS}",
    "former_within_15y": rf"{_FORMER}.*(<|≤|within|under|less than){_FIFTEEN_YEARS}",
    "former": rf"{_FORMER}.*",
}
_TCGA_SMOKING_CODES = dict(enumerate(_SMOKING, start=1))
_SIDES = dict.fromkeys(["development", "train", "training", "validation", "val"], "development")
_SIDES |= dict.fromkeys(["held out", "test", "testing"], "held_out")


def parse_name(text: str) -> str:
    """A case ID or a site, which a spreadsheet must not take for a formula."""
    if text.startswith(("=", "+", "-", "@")):
        raise ValueError("a name may not begin with =, +, - or @")
    if re.fullmatch(r"\d[.,]\d+E\+\d+", text, re.IGNORECASE):
        raise ValueError("a spreadsheet has rounded this name: store the column as text")
    if not (name := " ".join(text.split())).isprintable():
        raise ValueError("a name may not hold invisible characters")
    return composed(name)


def parse_age(text: str) -> float:
    if re.fullmatch(r"> ?89|(>=|≥) ?90|90 ?\+|90 or older", text):  # de-identified
        return 90.0
    age = parse_number(re.sub(r"(?i)\s*(y|yrs?|years?)$", "", text))
    if not 0 < age <= _MAX_AGE:
        raise ValueError(f"expected an age in years, above 0 and at most {_MAX_AGE}")
    return age


def parse_age_in_years_or_days(text: str) -> float:
    """The GDC gives the age at diagnosis in days, and everyone else in years."""
    if re.fullmatch(r"\d{4,5}(\.0)?", text) and float(text) > 10 * _DAYS_A_YEAR:
        text = str(float(text) // _DAYS_A_YEAR)
    return parse_age(text)


def parse_sex(text: str) -> str:
    if (sex := _SEXES.get(_words(text))) is None:
        raise ValueError("expected female, male, F or M")
    return sex


def parse_stage(text: str) -> int | None:
    if _words(text) == "stage x":  # AJCC's "cannot be assessed"
        return None
    if not (match := _STAGE.fullmatch(_words(text))):
        raise ValueError("expected an overall stage from I to IV, such as IIIA, 3a or Stage 3")
    return _STAGES[match[1]]


def parse_smoking(text: str) -> str:
    for level, pattern in _SMOKING.items():
        if re.fullmatch(pattern, _words(text)):
            return level
    raise ValueError(f"expected one of {', '.join(_SMOKING)}")


def parse_smoking_or_tcga_code(text: str) -> str:
    if re.fullmatch(r"[1-5](\.0)?", text):
        return _TCGA_SMOKING_CODES[int(text[0])]
    return parse_smoking(text)


def parse_side(text: str) -> str:
    if (side := _SIDES.get(_words(text))) is None:
        raise ValueError("expected development or held_out (train or test will do)")
    return side


def parse_count(text: str) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", text):
        raise ValueError(f"this is ambiguous: write {text[:-4]} or {text[:-4]}000")
    if re.fullmatch(r"[1-9]\d{0,2}[,'\s]\d{3}", text):  # a count has no decimals
        text = re.sub(r"\D", "", text)
    count = parse_number(text)
    if not count.is_integer() or not 0 <= count < 1e9:
        raise ValueError("expected a whole number of mutations, 0 or more")
    return int(count)


def parse_per_megabase(text: str) -> float:
    # No tumour has thousands of mutations per megabase, so a comma marks decimals.
    rate = parse_number(re.sub(r"(?i)\s*mut\w*/mb$", "", text).replace(",", "."))
    if rate < 0:
        raise ValueError("expected mutations per megabase, 0 or more")
    return rate


def _words(text: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", text).casefold()).strip(" .")
