"""A draft of a paper's methods, filled in from the study's parameters and from what it ran."""

from collections.abc import Iterator

from lungtmb.cohort.settings import CLINICAL
from lungtmb.evaluation.analyses import subgroup_columns
from lungtmb.evaluation.question import PlannedTest
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.registry import added_models, is_encoder
from lungtmb.pipeline.locations import SYNTHETIC
from lungtmb.report.blocks import Block
from lungtmb.report.encoders import encoder_methods
from lungtmb.report.gaps import rare_level_losses
from lungtmb.report.provenance import own_version
from lungtmb.report.results import Results, TmbResults
from lungtmb.report.wording import counted, inputs_in_words, listed
from lungtmb.tmb.blocks import Kind, of_kind
from lungtmb.tmb.settings import SELECTED_MODEL


def methods(results: Results) -> Iterator[Block]:
    """The draft's paragraphs: the cases, the models and the statistics."""
    tmb = results.at("primary")
    yield " ".join([*_cases(tmb), *_splits(tmb), *rare_level_losses(tmb)])
    yield " ".join([*_image_models(tmb), *_regressions(tmb)])
    yield " ".join(statistical_methods(tmb))


def _cases(tmb: TmbResults) -> Iterator[str]:
    study, target = tmb.study, tmb.target
    cohort, cases = study.metrics("cohort"), study.table("features", "cases")
    if study.stage.source == SYNTHETIC:
        yield "All data were synthetic."
    found = f"The cohort ({study.stage.source}) held {counted(cohort['found']['cases'], 'case')}"
    reasons = [f"{reason}, {count}" for reason, count in cohort["exclusions"]["cases"].items()]
    excluded = sum(cohort["exclusions"]["cases"].values())
    yield (
        f"{found}, of which we excluded {excluded} ({'; '.join(reasons)})."
        if reasons
        else f"{found}."
    )
    if target.column:
        yield f"The outcome was {target.name} status, as the cohort's tables recorded it."
    else:
        percentile = study.fitted("primary").get("percentile")
        origin = f" (percentile {percentile:g} of the development cases)" if percentile else ""
        yield (
            "The outcome was high tumour mutation burden (TMB), defined as "
            f"{study.cut_off('primary')}{origin}. A secondary analysis used "
            f"{study.cut_off('secondary')}."
        )
    lost = int((cases.ws_train & ~cases.tmb_train).sum())
    if lost or of_kind(Kind.CLINICAL, tmb.inputs):
        more = f", which left out {counted(lost, 'more development case')}" if lost else ""
        yield f"The regressions took only cases with a known {listed(CLINICAL)} status{more}."
    if unscored := cases.unscored.notna().sum():
        yield f"The images of {counted(int(unscored), 'case')} could not be scored."
    if any(count for saved in tmb.models.values() for count in saved["gaps"].values()):
        yield "Within each training fold, a further feature's gaps were flagged and mean-imputed."


def _splits(tmb: TmbResults) -> Iterator[str]:
    split, cases = tmb.study.params["split"], tmb.study.table("features", "cases")
    sites = f"a seeded hash of their site (aiming at {split['held_out_site_share']:.0%} of sites)"
    if split["held_out_sites"] is not None:
        sites = f"their site ({', '.join(split['held_out_sites'])})"
    rules = ["our own assignment"] if cases.split.notna().any() else []
    if cases.split.isna().any():
        rules += ["their external source"] if (cases.source != tmb.study.stage.source).any() else []
        has_sites = split["held_out_sites"] or (
            split["held_out_sites"] is None and split["held_out_site_share"]
        )
        rules += [sites] if has_sites and cases.site.notna().any() else []
        rules += [f"a seeded hash of their ID (aiming at {split['held_out_share']:.0%} of cases)"]
    yield f"Cases were held out by {', or by '.join(rules)}."
    sizes = {
        subset: f"{counted(n['compared'], 'case')} ({n['high']} {tmb.target.high})"
        for subset, n in tmb.metrics["cases"].items()
    }
    unseen = f", including {sizes['unseen_sites']} from sites that gave no training case"
    yield (
        f"This left {sizes['development']} for development and {sizes['test']} for testing"
        f"{unseen if 'unseen_sites' in tmb.subsets else ''}."
    )


def _image_models(tmb: TmbResults) -> Iterator[str]:
    study = tmb.study
    if of_kind(Kind.FRACTION, tmb.inputs) or of_kind(Kind.SPATIAL, tmb.inputs):
        built = LungCnnHisto.read_architecture(study.stage.output_of(LungCnnHisto.trained_in))
        yield (
            f"{LungCnnHisto.title}, an ensemble of {counted(built.members, 'network')} after "
            f"{built.network.backbone} at {built.network.width:g} times its width, gave each 8 µm "
            f"patch of tissue one of {len(built.classes)} classes from {built.network.context_px} "
            "µm of context. A case's tissue patterns were the fractions of these classes."
        )
        if study.borrowed:
            yield study.borrowed.statement
    scores = [m for name, m in study.image_models.items() if name in tmb.inputs]
    for model in (each for each in scores if not is_encoder(each.name)):
        yield f"The image model {model.title} gave each case one score. {model.summary}"
        if model.name not in added_models():
            yield "Its networks were shown both classes equally often in training."
    if encoders := [model.title for model in scores if is_encoder(model.name)]:
        yield (
            f"Each pretrained encoder ({listed(encoders)}) gave a case one score, from a ridge "
            "logistic regression on its mean vector. Where the vectors were of tiles, attention "
            "networks were added, which were shown both classes equally often in training."
        )
        yield from encoder_methods(study)
    if scores:
        yield (
            "A development case was scored by a model that had not been trained on its fold, one "
            f"of {study.params['split']['weak_folds']}."
        )


def _regressions(tmb: TmbResults) -> Iterator[str]:
    target, params = tmb.target, tmb.study.params
    models = [
        f"{target.model_label(model)} ({inputs_in_words(saved['regression']['inputs'])})"
        for model, saved in tmb.models.items()
    ]
    yield f"We fitted ridge logistic regressions on standardised features: {listed(models)}."
    if of_kind(Kind.CLINICAL, tmb.inputs):
        yield "Clinical data were age and stage as numbers, and sex and smoking as categories."
    if any(saved["regression"]["references"] for saved in tmb.models.values()):
        yield "Each level of a further category was set against the commonest."
    penalties = [f"{value:g}" for value in params["stage_two"]["inverse_penalties"]]
    chosen = [f"the inverse penalty (among {listed(penalties)})"] if len(penalties) > 1 else []
    if SELECTED_MODEL in tmb.models:
        chosen.append(f"the inputs of {target.model_label(SELECTED_MODEL)}")
    chosen.append("the operating point, which maximised sensitivity plus specificity")
    fixed = "" if len(penalties) > 1 else f" The inverse penalty was {penalties[0]}."
    yield (
        f"Cross-validation in {params['split']['stage_two_folds']} folds of the development cases "
        f"chose {listed(chosen)}.{fixed} The regressions were fitted without class weights, and "
        "were not recalibrated on held-out cases."
    )
    if not target.column:
        yield (
            "Where a model's probability or call at the secondary threshold contradicted that at "
            "the primary one, the secondary probability was moved just far enough to agree."
        )


def statistical_methods(tmb: TmbResults) -> Iterator[str]:
    """The draft's sentences on the tests and intervals."""
    question, statistics = tmb.question, tmb.study.params["statistics"]
    yield (
        "The primary test was of the area under the ROC curve (AUC) of "
        f"{_test_in_words(question.primary_test, tmb)}."
    )
    if not {question.model, question.baseline} <= {*tmb.models, None}:
        yield "It was not run, as a model that it needs was not available."
    if planned := [_test_in_words(test, tmb) for test in question.planned_tests]:
        yield f"The plan also named {'; and '.join(planned)}."
    if tmb.metrics["paired_tests"]:
        yield (
            "Two models were compared by a permutation test that swaps each case's two ranks, "
            "studentised by DeLong's standard error."
        )
    correlation = "" if tmb.target.column else ", and Spearman's correlation with the burden"
    categories = of_kind(Kind.DECLARED, subgroup_columns(tmb.study.table("features", "cases")))
    is_study = not tmb.study.stage.why_not_run("analyze_tmb")  # a validation tests no coefficient
    coefficients = "Coefficients were tested by a parametric bootstrap. " if is_study else ""
    yield (
        "An AUC was tested against chance by permuting the labels. Tests were at the 5% level, "
        "and those not planned were adjusted by Holm's method, with the comparisons and the tests "
        f"against chance as separate families. {coefficients}"
        "An interval beside a p-value inverts that test: at 90% if it is one-sided, and wider "
        "after Holm's adjustment. Other intervals over cases are at 95%: Wilson's for "
        "proportions, Wald's for the calibration intercept and slope, and otherwise the percentile "
        f"bootstrap. Resampling used {counted(statistics['draws'], 'draw')} and the "
        f"seed {statistics['seed']}. We also assessed calibration, net benefit (decision curves), "
        f"the AUC by {listed(['site', 'sex', 'smoking status', *categories])}{correlation}."
    )
    if nested := tmb.nested:
        yield (
            f"Nested cross-validation used {counted(nested['repeats'], 'repeat')} of "
            f"{nested['folds']} folds of {'whole sites' if nested['by_site'] else 'cases'} among "
            f"{'all' if nested['held_out_cases'] else 'the development'} cases, with jackknife "
            "intervals."
        )
    yield f"The analysis used lungtmb {own_version()}, which follows Sadhwani et al. (2021)."


def _test_in_words(test: PlannedTest, tmb: TmbResults) -> str:
    name = tmb.target.model_in_prose
    cases = "the test cases" if test.subset == "test" else "unseen sites"
    threshold = " at the secondary threshold" if test.threshold == "secondary" else ""
    return (
        f"{name(test.model)} against {name(test.baseline) if test.baseline else 'chance'} on "
        f"{cases}{threshold}, {'one' if test.sides == 1 else 'two'}-sided"
    )
