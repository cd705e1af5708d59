"""Reads one value of a case from a cell. Each parser raises ValueError with what it expected.

A parser returns None for a value that is understood, and says that nothing is known.
"""

import re

from lungtmb.tables.faults import composed
from lungtmb.tables.grids import as_shown
from lungtmb.tables.values import parse_number, plain, words

Bound = str  # a burden known only to lie beyond a number: <1, <=1, >50 or >=50

MAX_AGE = 120
DAYS_A_YEAR = 365.25
SEXES = {"f": "female", "female": "female", "woman": "female"}
SEXES |= {"m": "male", "male": "male", "man": "male"}
STAGES = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "1": 1, "2": 2, "3": 3, "4": 4}
# p is pathologic, and yp that after neoadjuvant treatment.
STAGE = re.compile(
    r"(?:y?p|pathologic(?:al)?)? ?(?:stage)? ?(?:y?p)? ?(iv|i{1,3}|[1-4])(?: ?[abc][1-3]?|[.,]0+)?"
)

FORMER = (
    r"(current )?(reformed|former|ex|exsmoker|quit|stopped|past|previous)\b"
    r"(?!.*(current|present|active|never))"
)
# Any other word, as in "smoked >15 years" or "15 pack years", may not be about the time since.
SINCE = rf"{FORMER}(\W|smoker|quit|stopped|for|since|(?<=quit |pped )smoking)*?"
FIFTEEN_YEARS = r"[ =]*(or ?(=|equal to) ?)?15 ?(y|yrs?|years?)?( ago| since quitting| quit)?\)?"
SMOKING = {  # the first match wins
    "never": r"(lifelong |lifetime )?(never|non ?smoker|never ?smoke[rd])( ?\(<.*\))?",
    "current": r"(current|active)( ?smoker)?|smoker( at diagnosis)?",
    "former_over_15y": rf"{SINCE}(>|≥|over|more than|greater than){FIFTEEN_YEARS}",
    "former_within_15y": rf"{SINCE}(<|≤|within|under|less than){FIFTEEN_YEARS}",
    "former": rf"{FORMER}.*",
}
# An ever smoker is a current or a former one, and the models need to know which.
SMOKING_UNKNOWN = re.compile(r"smoking history not documented|ever( ?smoke[rd])?")
TCGA_SMOKING_CODES = dict(enumerate([*SMOKING, "current", None], start=1))
SIDES = dict.fromkeys(["development", "train", "training", "validation", "val"], "development")
SIDES |= dict.fromkeys(["held out", "test", "testing"], "held_out")

YES = ["1", "yes", "y", "true", "positive", "pos", "present", "detected", "high"]
YES += ["mutant", "mutated", "mutation", "mut", "altered"]
NO = ["0", "no", "n", "false", "negative", "neg", "absent", "notdetected", "low"]
NO += ["wildtype", "wild", "wt", "unmutated", "nonmutated", "notmutated", "nomutation"]
NO += ["unaltered", "notaltered", "noalteration"]
BINARY = dict.fromkeys(YES, True) | dict.fromkeys(NO, False)
NO_RESULT = re.compile(
    r"(test )?(not|un) ?(tested|done|performed|profiled|assessed|sequenced|determined|evaluable)"
    r"|(cannot|can not|could not) be (determined|assessed|calculated|evaluated)|indeterminate"
    r"|(qc |assay |test |sequencing )?fail(ed|ure)?( qc| assay)?( \(\D*\))?"
    r"|qns|quantity not sufficient"
    r"|(insufficient|inadequate)( (tissue|tumou?r|dna|sample|material))?"
    r"|inconclusive|invalid|no result|pending"
)
SIGNS = {"<": "<", "less than": "<", "below": "<", "<=": "<=", "≤": "<="}
SIGNS |= {">": ">", "more than": ">", "greater than": ">", "above": ">", ">=": ">=", "≥": ">="}
BOUND = re.compile(rf"({'|'.join(sorted(SIGNS, key=len, reverse=True))})?\s*(.*)", re.DOTALL)
PER_MEGABASE = re.compile(r"\s*(m|mut[a-z]*\.?)?\s*(/|per)\s*(mbp?|megabases?)$")

MONTH = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
DATE = re.compile(
    rf"\d\d?-({MONTH})(-\d+)?|({MONTH})-\d\d|\d\d?/\d\d?/(19|20)\d\d|\d{{4}}-\d\d-\d\d \d\d:.*"
)
ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


def parse_name(text: str) -> str:
    """A case ID or a site, unless a spreadsheet has changed it or would take it for a formula."""
    text = as_shown(text)
    if text.startswith(("=", "+", "-", "@")):
        raise ValueError("a name may not begin with =, +, - or @")
    if ROUNDED.fullmatch(text) or DATE.fullmatch(text):
        change = "rounded this name" if ROUNDED.fullmatch(text) else "made this name a date"
        raise ValueError(f"a spreadsheet has {change}: store the column as text, and type it again")
    if not (name := " ".join(text.split())).isprintable():
        raise ValueError("a name may not hold invisible characters")
    return composed(name)


def parse_age(text: str) -> float:
    """An age in years."""
    if re.fullmatch(r"(> ?89|(>=?|≥) ?90|90 ?\+|90 or (older|over))( ?y[a-z]*)?", words(text)):
        return 90.0  # older ages are withheld, as they could identify a patient
    age = parse_number(re.sub(r"(?i)\s*(y|yrs?|years?)$", "", text))
    if not 0 < age <= MAX_AGE:
        raise ValueError(f"expected an age in years, above 0 and at most {MAX_AGE}")
    return age


def parse_age_in_years_or_days(text: str) -> float:
    """An age in years, from years or from days, in which the GDC gives the age at diagnosis."""
    if re.fullmatch(r"\d{4,5}(\.0)?", text) and float(text) > 10 * DAYS_A_YEAR:
        text = str(float(text) // DAYS_A_YEAR)
    return parse_age(text)


def parse_sex(text: str) -> str:
    """The sex, as `female` or `male`."""
    if (sex := SEXES.get(words(text))) is None:
        raise ValueError("expected female, male, F or M")
    return sex


def parse_stage(text: str) -> int | None:
    """The overall pathologic stage, from 1 to 4."""
    phrase = words(text)
    if phrase in {"stage x", "not staged"} or NO_RESULT.fullmatch(phrase):
        return None
    if re.match(r"y?c", phrase) and STAGE.fullmatch(re.sub(r"^(clinical|y?c) ?", "", phrase)):
        raise ValueError("this is a clinical stage, and the models take the pathologic one")
    if not (match := STAGE.fullmatch(phrase)):
        raise ValueError(
            "expected an overall pathologic stage from I to IV, such as IIIA, ypIIIA, 3a or Stage 3"
        )
    return STAGES[match[1]]


def parse_smoking(text: str) -> str | None:
    """The smoking history, as a level such as `never` or `former_over_15y`."""
    if SMOKING_UNKNOWN.fullmatch(words(text)) or NO_RESULT.fullmatch(words(text)):
        return None
    for level, pattern in SMOKING.items():
        if re.fullmatch(pattern, words(text)):
            return level
    raise ValueError(f"expected one of {', '.join(SMOKING)}")


def parse_smoking_or_tcga_code(text: str) -> str | None:
    """The smoking history, from words or from TCGA's codes 1 to 7."""
    if re.fullmatch(r"[1-7](\.0)?", text):
        return TCGA_SMOKING_CODES[int(text[0])]
    return parse_smoking(text)


def parse_side(text: str) -> str:
    """The side of the split, as `development` or `held_out`."""
    if (side := SIDES.get(words(text))) is None:
        raise ValueError("expected development or held_out (train or test will do)")
    return side


def parse_binary(text: str) -> bool | None:
    """A yes or a no, such as a gene's status."""
    if plain(text) in BINARY or NO_RESULT.fullmatch(words(text)):
        return BINARY.get(plain(text))
    raise ValueError("expected 1 or 0, yes or no, positive or negative, or mutant or wild type")


def parse_count(text: str) -> int | Bound | None:
    """A number of mutations, or a bound on it such as `<10`."""
    if NO_RESULT.fullmatch(words(text)):
        return None
    sign, text = _sign_and_rest(text)
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", text):
        raise ValueError(f"this is ambiguous: write {text[:-4]} or {text[:-4]}000")
    if re.fullmatch(r"[1-9]\d{0,2}[,'\s]\d{3}", text):  # a count has no decimals
        text = re.sub(r"\D", "", text)
    count = parse_number(text)
    if not count.is_integer() or not 0 <= count < 1e9:
        raise ValueError("expected a whole number of mutations, 0 or more")
    if sign == ">":  # so that >322 is high at a threshold of 323
        sign, count = ">=", count + 1
    return f"{sign}{int(count)}" if sign else int(count)


def parse_per_megabase(text: str) -> float | Bound | None:
    """Mutations per megabase, or a bound on them such as `<1`."""
    if NO_RESULT.fullmatch(words(text)):
        return None
    sign, text = _sign_and_rest(text)
    # No tumour has thousands of mutations per megabase, so a comma marks decimals.
    rate = parse_number(PER_MEGABASE.sub("", text).replace(",", "."))
    if rate < 0:
        raise ValueError("expected mutations per megabase, 0 or more")
    return f"{sign}{rate:.12g}" if sign else rate


def _sign_and_rest(text: str) -> tuple[str | None, str]:
    sign, rest = BOUND.findall(text.casefold())[0]
    return SIGNS.get(sign), rest
