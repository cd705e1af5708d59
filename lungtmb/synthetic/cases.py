"""The truth about each invented patient, and how it sets their mutation count."""

from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np

from lungtmb.synthetic.settings import SyntheticSettings, random_stream

NON_SOLID_PATTERNS = ("acinar", "lepidic", "papillary", "micropapillary", "cribriform")
TUMOR_PATTERNS = ("solid", *NON_SOLID_PATTERNS)
NON_TUMOR_CLASSES = ("necrosis", "leukocytes", "other")

SEX_SHARES = {"female": 0.54, "male": 0.46}
STAGE_SHARES = {"I": 0.53, "II": 0.25, "III": 0.16, "IV": 0.06}
SMOKING_SHARES = {
    "never": 0.18,
    "former_over_15y": 0.26,
    "former": 0.02,
    "former_within_15y": 0.28,
    "current": 0.26,
}
SECOND_SLIDE_CHANCE = 0.05
BLANKABLE_COLUMNS = ("age", "stage", "smoking", "mutation_count")
BLANK_CHANCE = 0.01

# Terms of the natural log of the mutation count.
BASELINE = 3.11
SOLID_EFFECT = 2.3
ATYPIA_EFFECT = 1.75
SMOKING_EFFECTS = {
    "never": 0.0,
    "former_over_15y": 0.25,
    "former": 0.5,
    "former_within_15y": 0.7,
    "current": 1.15,
}
NOISE_SD = 0.53


@dataclass(frozen=True)
class Case:
    """An invented patient."""

    case_id: str
    site: str
    external: bool
    annotated: bool
    slide_ids: tuple[str, ...]
    age: int
    sex: str
    stage: str
    smoking: str
    mutation_count: int
    blank_columns: frozenset[str]  # true, but left out of the clinical table
    tissue_shares: dict[str, float]  # by class, tumour patterns first
    atypia: float  # from 0, small pale nuclei, to 1, large dark ones


def cohort_truth(settings: SyntheticSettings) -> list[Case]:
    """Every invented case: the main cohort, then the external ones."""
    main = [_case_truth(settings, number) for number in range(1, settings.cases + 1)]
    external_numbers = range(1, settings.external_cases + 1)
    return main + [_case_truth(settings, number, external=True) for number in external_numbers]


def _case_truth(settings: SyntheticSettings, number: int, external: bool = False) -> Case:
    """One invented case. They count from 1, in the main cohort and again in the external one."""
    case_id = f"SYNTH-{'E' if external else ''}{number:04d}"
    rng = random_stream(settings.seed, case_id)
    annotated = external or number <= settings.annotated_cases
    site_letters = _letters(int(rng.random() * settings.sites))
    smoking = _pick(rng, SMOKING_SHARES)
    solid_share = rng.beta(0.7, 1.4)
    atypia = rng.random()
    log_count = (
        BASELINE
        + SOLID_EFFECT * solid_share
        + ATYPIA_EFFECT * atypia
        + SMOKING_EFFECTS[smoking]
        + rng.normal(0, NOISE_SD)
    )
    blank_columns = frozenset(name for name in BLANKABLE_COLUMNS if rng.random() < BLANK_CHANCE)
    slide_count = 2 if rng.random() < SECOND_SLIDE_CHANCE else 1
    return Case(
        case_id=case_id,
        site="site_external" if external else f"site_{site_letters}",
        external=external,
        annotated=annotated,
        slide_ids=tuple(f"{case_id}-DX{index + 1}" for index in range(slide_count)),
        age=round(np.clip(rng.normal(65, 10), 35, 89)),
        sex=_pick(rng, SEX_SHARES),
        stage=_pick(rng, STAGE_SHARES),
        smoking=smoking,
        mutation_count=round(np.exp(log_count)),
        blank_columns=blank_columns | {"mutation_count"} if external else blank_columns,
        tissue_shares=_tissue_shares(rng, solid_share, annotated),
        atypia=atypia,
    )


def _tissue_shares(
    rng: np.random.Generator, solid_share: float, annotated: bool
) -> dict[str, float]:
    # An even mix puts most classes on every annotated slide.
    evenness = 20.0 if annotated else 1.5
    tumor_share = rng.uniform(0.62, 0.8)
    non_solid = (1 - solid_share) * rng.dirichlet(evenness * np.ones(len(NON_SOLID_PATTERNS)))
    non_tumor = (1 - tumor_share) * rng.dirichlet(evenness * np.array([1, 1, 1.6]))
    shares = [tumor_share * solid_share, *(tumor_share * non_solid), *non_tumor]
    return dict(zip(TUMOR_PATTERNS + NON_TUMOR_CLASSES, map(float, shares), strict=True))


def _pick(rng: np.random.Generator, shares: dict[str, float]) -> str:
    return str(rng.choice(list(shares), p=list(shares.values())))


def _letters(index: int) -> str:
    """a to z, then aa, ab and so on."""
    rounds, position = divmod(index, len(ascii_lowercase))
    return (_letters(rounds - 1) if rounds else "") + ascii_lowercase[position]
