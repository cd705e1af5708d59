"""Why a model gave a case its probability, in words for a reader who knows none of the models."""

from collections.abc import Container, Iterator
from statistics import mean

from scipy.special import expit

from lungtmb.export.view import Contribution
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.registry import image_model
from lungtmb.prediction.result import ModelScore, Prediction
from lungtmb.report.wording import LEVEL_NAMES, NamedTarget, level_label, listed, number
from lungtmb.tmb.blocks import Feature, Kind, fold_columns, of_kind

EVEN_ODDS = 0.5
MOST_NAMED_FRACTIONS = 3


def looks_at(score: ModelScore, target: NamedTarget) -> str:
    """A model's inputs, such as "the H&E itself (the WS-S1 score), age and sex"."""
    has_many = len(of_kind(Kind.FRACTION, score.contributions)) > MOST_NAMED_FRACTIONS
    scores = [f"the {_label(name, target)}" for name in of_kind(Kind.SCORE, score.contributions)]

    def phrase(name: str) -> str:
        if (kind := Feature.of(name).kind) is Kind.SCORE:
            return f"the H&E itself ({listed(scores)})"
        if kind is Kind.FRACTION and has_many:
            return "the pattern fractions"
        return name if kind in (Kind.CLINICAL, Kind.DECLARED) else f"the {_label(name, target)}"

    return listed(dict.fromkeys(map(phrase, score.contributions)))


def digits(score: ModelScore) -> int:
    """Enough to show on which side of the operating point the probability lies."""
    pair = (score.probability, score.operating_point)
    return next((n for n in range(2, 7) if number(pair[0], n) != number(pair[1], n)), 2)


def cut_off(score: ModelScore, target: NamedTarget) -> str:
    """Sentences on the probability from which a model makes its call, and on why it lies there."""
    cut = number(score.operating_point, digits(score))
    opening = f"This model calls a case {target.high} from a probability of {cut}"
    if float(cut) == EVEN_ODDS:
        return f"{opening}."
    high, cases = score.development_high, score.development_cases
    share = f" ({high / cases:.0%} of all)" if high and cases else ""
    text = (
        f"{opening}, not 0.5. That cut-off best told the {target.high} training cases{share} from "
        f"the {target.low} ones, with both groups counting equally"
    )
    is_high = score.call == target.high
    if is_high != (score.probability >= EVEN_ODDS):
        side = "under" if is_high else "over"
        text += f". So this case is called {score.call} although its probability is {side} one half"
    return f"{text}."


def contributions(result: Prediction, tumor_classes: Container[str]) -> list[Contribution]:
    """The headline model's inputs, each beside its training average. The strongest are first."""
    if not (score := result.headline_score):
        return []
    rows = []
    for name, log_odds in sorted(score.contributions.items(), key=lambda pair: -abs(pair[1])):
        value, average = _value(name, result), score.training_averages.get(name)
        shown, usual = (_in_its_unit(name, each) for each in (value, average))
        remark = ""
        if value is None:
            shown, remark = "not given", "imputed"
        elif isinstance(average, float) and not isinstance(value, str) and shown != usual:
            remark = "above average" if value > average else "below average"
        if name == "stage":
            usual += " (I counts as 1, and IV as 4)"
        if value is not None and name in LEVEL_NAMES:
            shown = in_words(name, value)
        label, feature = _label(name, result.named_target), Feature.of(name)
        if feature.kind is Kind.FRACTION:
            label += " of tumour" if feature.name in tumor_classes else " of tissue"
        rows.append(Contribution(label, log_odds, shown, usual or "hardly seen", remark))
    return rows


def how_to_read_contributions(result: Prediction) -> Iterator[str]:
    """Paragraphs that define the figures of the `contributions`."""
    if not (score := result.headline_score):
        return
    target = result.named_target
    imputed = " An input that was not given has the effect that such a gap had in training."
    yield (
        f"A case that was average in every input would get {number(expit(score.baseline))}. Each "
        f"effect is how far this case's value moves it from there, in log odds: +0.7 doubles the "
        f"odds of {target.high}, and {number(-0.7, 1)} halves them. Less of something can raise "
        f"the odds, if the {target.high} training cases had less of it."
        + (imputed if score.imputed else "")
    )
    for name in of_kind(Kind.SCORE, score.contributions):
        text = f"{image_model(name).title} is an image model. {_about_score(name, target)}"
        if step := effect_of_a_hundredth(name, result):
            signed = f"{step:+.2g}".replace("-", "\N{MINUS SIGN}")
            text += f" Near the average, each further 0.01 of it has an effect of {signed}."
        yield text


def effect_of_a_hundredth(name: str, result: Prediction) -> float:
    """The log odds that 0.01 more of an image model's score, from 0 to 1, adds to the headline.

    It holds near the training average, and is 0 if the case does not tell it.
    """
    if not (score := result.headline_score) or name not in score.contributions:
        return 0
    value, average = _value(name, result), score.training_averages.get(name)
    if not isinstance(value, float) or not isinstance(average, float) or value == average:
        return 0
    logits = 0.01 / (expit(average) * expit(-average))
    return float(logits * score.contributions[name] / (value - average))


def definitions(result: Prediction) -> dict[str, str]:
    """What each model on the page looks at, by its name. The image models are first."""
    target, found = result.named_target, {}
    if any(slide.files for slide in result.slides):
        found[f"{LungCnnHisto.title}, an image model"] = (
            f"{LungCnnHisto.summary} The pattern fractions are measured on that map."
        )
    scores = [pair for each in result.targets.values() for pair in each.models.items()]
    for name in of_kind(Kind.SCORE, (name for _, score in scores for name in score.contributions)):
        found[f"{image_model(name).title}, an image model"] = _about_score(name, target)
    for name, score in scores:  # feature selection may choose other inputs at another threshold
        found.setdefault(target.model_label(name), f"It looks at {looks_at(score, target)}.")
    return found


def in_words(name: str, value: float | str) -> str:
    """A value that the user gave for this input, as it is shown."""
    return level_label(name, value if isinstance(value, str) else f"{value:g}")


def _about_score(name: str, target: NamedTarget) -> str:
    return (
        f"{image_model(name).summary} Its score is shown from 0 to 1, and is higher the more the "
        f"tissue looks like that of the {target.high} training cases. It is not a probability."
    )


def _label(name: str, target: NamedTarget) -> str:
    is_score = Feature.of(name).kind is Kind.SCORE
    return f"{image_model(name).title} score" if is_score else target.label(name)


def _value(name: str, result: Prediction) -> float | str | None:
    features = result.image_features or {}
    if features.get(name) is None and (folds := fold_columns(features).get(name)):
        return mean(features[fold] or 0 for fold in folds)  # the model has no final network
    return result.values.get(name, features.get(name))


def _in_its_unit(name: str, value: float | str | dict[str, float] | None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, dict):
        shares = sorted(value.items(), key=lambda pair: -pair[1])
        return ", ".join(f"{share:z.0%}\N{NO-BREAK SPACE}{n}" for n, share in shares)
    if (kind := Feature.of(name).kind) is Kind.FRACTION:
        return f"{value:.1%}"
    if kind is Kind.SCORE:  # on the scale of its map
        return number(expit(value))
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
