"""A prediction in words, for its page and for the terminal."""

from collections.abc import Container, Iterator, Sequence

from lungtmb.export.view import ClassShare, Explanation
from lungtmb.prediction.notices import lacking
from lungtmb.prediction.reasoning import (
    contributions,
    cut_off,
    definitions,
    digits,
    how_to_read_contributions,
    in_words,
    looks_at,
)
from lungtmb.prediction.result import ModelScore, Prediction, SlideFacts, TargetScores
from lungtmb.report.wording import UNDEFINED, counted, number
from lungtmb.tmb.blocks import Feature, fraction_column
from lungtmb.tmb.thresholds import PRIMARY

Row = dict[str, str]


def headline(result: Prediction) -> str:
    """The call, its probability and what that rests on, or why there is no score."""
    target, best = result.named_target, result.headline_score
    if not best or not result.headline_model:
        return f"No {target.name} score. {result.reason}"
    main = result.targets[PRIMARY]
    imputed = f" It imputed {', '.join(best.imputed)}." if best.imputed else ""
    return (
        f"{best.call}. The probability of {target.outcome(main.threshold, main.unit)} is "
        f"{number(best.probability, digits(best))}. That comes from the model "
        f"{target.model_label(result.headline_model)}, which looks at {looks_at(best, target)}."
        f"{imputed}"
    )


def summary(result: Prediction) -> list[str]:
    """The lines that the terminal shows of a prediction."""
    lines = [headline(result), *_details(result), *result.notices, *result.route_statement]
    return lines + ([] if _leads_with_pattern(result) else _pattern_summary(result))


def explanation(result: Prediction, tumor_classes: Container[str]) -> Explanation:
    """All the text, tables and bars of the prediction's page."""
    target = result.named_target
    # Without steps the case's images were refused, and its fractions mean nothing.
    fractions = result.fractions if result.percent_steps and result.fractions else {}
    replicas = result.replica_fractions
    tables = {
        f"Models for {target.outcome(each.threshold, each.unit)}": _models(each, result)
        for each in result.targets.values()
    }
    tables["Fractions from single replicas"] = [
        {"Class": name, "Share": _span([each and each[name] for each in replicas], "{:.1%}")}
        for name, share in fractions.items()
        if share is not None and len(replicas) > 1
    ]
    tables["Slides"] = [_slide(slide) for slide in result.slides]
    tables["Tile embeddings"] = [
        {
            "File": each.name,
            "Encoder": each.encoder,
            "Tiles": f"{each.tiles:,}",
            "Attention map": ", ".join(each.files),
        }
        for each in result.embeddings
    ]
    tables["Values given"] = [
        {"Name": name, "Value": in_words(name, value)} for name, value in result.values.items()
    ]
    return Explanation(
        headline=headline(result),
        notices=result.notices,
        fractions=_shares(result, tumor_classes) if fractions else {},
        contributions=contributions(result, tumor_classes),
        tables=tables,
        footnotes=list(_footnotes(result)),
        details=list(_details(result)),
        about_contributions=list(how_to_read_contributions(result)),
        about_fractions=_pattern_summary(result),
        definitions=definitions(result),
        calls=(target.low, target.high),
    )


def _details(result: Prediction) -> Iterator[str]:
    """What a reader needs straight after the headline."""
    target, best = result.named_target, result.headline_score
    if result.next_step:
        yield f"Next step: {result.next_step}"
    if _leads_with_pattern(result):
        yield from _pattern_summary(result)
    if best:
        yield cut_off(best, target)
    if best and best.development_auc is not None:
        yield (
            f"In cross-validation it ranked the {target.high} case above the {target.low} one in "
            f"{best.development_auc:.0%} of pairs with one of each, where chance gives 50% "
            f"(development AUC {_development_auc(best)})."
        )


def _leads_with_pattern(result: Prediction) -> bool:
    """Whether the predominant pattern is an input of the headline, or the only result."""
    best, pattern = result.headline_score, result.predominant_pattern
    return bool(pattern and (not best or fraction_column(pattern) in best.contributions))


def _pattern_summary(result: Prediction) -> list[str]:
    if not result.percent_steps:
        return []
    steps = sorted(result.percent_steps.items(), key=lambda pair: -pair[1])
    listed = ", ".join(f"{name} {percent}%" for name, percent in steps if percent)
    text = f"Predominant pattern: {result.predominant_pattern} ({listed})."
    if (best := result.headline_score) and not _leads_with_pattern(result):
        uses_map = any(Feature.of(name).is_from_maps for name in best.contributions)
        unused = f"the {result.predominant_pattern} fraction" if uses_map else "the patterns"
        text += f" The headline does not use {unused}."
    return [text]


def _development_auc(score: ModelScore) -> str:
    auc, cases = _span([score.development_auc]), score.development_cases
    return f"{auc} on {counted(cases, 'case')}" if auc and cases else auc


def _shares(result: Prediction, tumor_classes: Container[str]) -> dict[str, list[ClassShare]]:
    steps, shares = result.percent_steps or {}, dict[str, list[ClassShare]]()
    for name, share in (result.fractions or {}).items():
        if name in tumor_classes:
            whole = f"Of {result.tumor_mm2:.2f} mm² of tumour"
        else:
            whole = f"Of {result.tissue_mm2:.2f} mm² of tissue"
        shares.setdefault(whole, []).append((name, share, steps.get(name)))
    return shares


def _models(scores: TargetScores, result: Prediction) -> list[Row]:
    target, computed = result.named_target, result.computed_encoders
    high_from = "Positive from" if target.column else "High from"
    scored = [
        {
            "Model": target.model_label(name),
            "Probability": _probability(score),
            "Call": score.call,
            high_from: number(score.operating_point, digits(score)),
            "Single replicas": _span(score.replica_probabilities),
            "Single folds": _span(score.fold_probabilities),
            "Development AUC": _development_auc(score),
            **({"Imputed": ", ".join(score.imputed)} if score.imputed else {}),
            **_adjustment(score),
        }
        for name, score in scores.models.items()
    ]
    reasons = {
        name: f"needs {lacking(inputs, computed)}" for name, inputs in scores.missing_inputs.items()
    }
    for name, levels in scores.rare_levels.items():
        listed = ", ".join(f"{each} {in_words(each, level)}" for each, level in levels.items())
        reasons[name] = f"has hardly seen {listed}"
    return scored + [
        {"Model": target.model_label(name), "Probability": why} for name, why in reasons.items()
    ]


def _probability(score: ModelScore) -> str:
    shown, cut = (
        number(each, digits(score)) for each in (score.probability, score.operating_point)
    )
    is_under = shown == cut and score.probability < score.operating_point  # as if it was lowered
    return f"just under {shown}" if is_under else shown


def _adjustment(score: ModelScore) -> Row:
    if not score.threshold_adjustment:
        return {}
    return {"Adjusted": "raised" if score.threshold_adjustment > 0 else "lowered"}


def _span(values: Sequence[object], form: str = "{:.2f}") -> str:
    known = sorted(value for value in values if isinstance(value, float))
    span = " to ".join(dict.fromkeys(map(form.format, known[:1] + known[-1:])))
    absent = len(values) - len(known)
    return f"{span} ({absent} {UNDEFINED})" if known and absent else span


def _slide(slide: SlideFacts) -> Row:
    distance = slide.color_distance
    return {
        "Slide": slide.name,
        "Tissue, mm²": number(slide.tissue_mm2),
        "Colour distance": UNDEFINED if distance is None else number(distance, 1),
    }


def _footnotes(result: Prediction) -> Iterator[str]:
    if result.headline_model:
        yield (
            "The headline comes from the model with the best development AUC among those whose "
            "inputs are present, judged on the same cases. One that imputed an input comes after "
            "those. A network is trained several times, as replicas or on folds of the cases. "
            "The ranges show how those differ, and are not confidence intervals."
        )
    if any(s.threshold_adjustment for t in result.targets.values() for s in t.models.values()):
        yield (
            "An adjusted probability would have contradicted the same model's probability or call "
            "at the headline's threshold, and was moved just far enough to agree."
        )
    if result.headline_model and result.embeddings and not result.slides:
        yield "Give the slides beside their embeddings to see the tiles that moved the score."
    if result.color_distance is not None:
        yield (
            "Colour distance is in CIELAB units from the training slides' mean. "
            f"Up to {result.usual_color_distance:.1f} is usual among those slides."
        )
    yield from result.route_statement
    yield f"Model {result.model_sha256[:12]}, trained on the source {result.model_source}."
