"""How often intervals cover a known truth, and tests reject a true null, on simulated studies."""

import argparse
from collections import defaultdict
from functools import cache

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri
from scipy.stats import rankdata

from lungtmb import stats
from lungtmb.evaluation.coefficients import LIGHT_INVERSE_PENALTY
from lungtmb.stats.coefficients import LogisticFits, coefficient_inference

DRAWS = 1000
PERMUTATIONS = 199  # fewer permutations cost a test power, but leave its size alone
CASES = (84, 172)  # the paper's unseen sites and its whole test set
PREVALENCE = 0.3
SLIDES = 40
SLIDES_WITH_CLASS = (5, 8, 10, 15, 20, 25, 30, 35, 40)
CLASSES = len(SLIDES_WITH_CLASS)
SHOWN_CLASSES = (0, 2, 3, 8)
REGION_SPREAD = 0.5  # of the score shift that a class's cells share on a slide; a cell's own is 1
TARGETS = {"cases": (92, 98), "slides": (92, 98), "tests": (3, 7)}
TARGETS |= {"coefficients": (92, 98), "coefficient_tests": (3, 7)}
TARGETS |= {"test_intervals": (92, 98), "measures": (92, 98)}
SPEARMAN = 6 / np.pi * np.arcsin(0.5 / 2)  # of two normal values that are correlated at 0.5
TRAINING_CASES = 242
REFITS = 399
INVERSE_PENALTIES = (0.1, 1)


def separation(auc, positive_spread=1.0, negative_spread=1.0):
    """The distance between two normal distributions that gives this AUC."""
    return ndtri(auc) * np.hypot(positive_spread, negative_spread)


def draw_cases(rng, cases, correlation):
    """Labels, and two rows of correlated standard normal noise."""
    noise = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], cases)
    return rng.random(cases) < PREVALENCE, noise.T


def case_estimates(rng, cases, draws):
    labels, noise = draw_cases(rng, cases, correlation=0.7)
    gap, seed = separation(0.71), rng.integers(2**31)
    scores, baseline = noise[0] + gap * labels, noise[1] + separation(0.63) * labels
    risks = expit(gap * (scores - gap / 2) + logit(PREVALENCE))
    balanced = stats.sensitivity_specificity(labels, scores >= gap / 2)
    triage = stats.sensitivity_specificity(labels, scores >= gap - ndtri(0.9))
    return {
        "AUC": stats.auc(labels, scores, None, draws, seed),
        "AUC difference": stats.paired_auc_test(labels, scores, baseline, draws, seed).difference,
        "Sensitivity 0.65": balanced[0],
        "Specificity 0.65": balanced[1],
        "Sensitivity 0.90": triage[0],
        "Average precision": stats.average_precision(labels, scores, draws, seed),
        "Brier score": stats.brier_score(labels, risks, draws, seed),
    }


@cache
def case_truths():
    return case_estimates(np.random.default_rng(0), 2_000_000, draws=1)


def cases_trial(rng):
    for cases in CASES:
        for name, estimate in case_estimates(rng, cases, DRAWS).items():
            truth = case_truths()[name].value
            yield name, f"{cases} cases", covers(estimate.ci_low, estimate.ci_high, truth)


def test_intervals_trial(rng):
    """The intervals that agree with the tests. Of a one-sided test, the end that it speaks for."""
    for cases in CASES:
        labels, noise = draw_cases(rng, cases, correlation=0.7)
        scores, baseline = noise + separation(np.array([[0.71], [0.63]])) * labels
        seed, gain, column = rng.integers(2**31), 0.71 - 0.63, f"{cases} cases"
        paired = stats.paired_auc_test(labels, scores, baseline, PERMUTATIONS + 1, seed)
        alone, _ = stats.auc_permutation_test(labels, scores, PERMUTATIONS + 1, seed)
        both = paired.interval_two_sided
        yield "Difference, two-sided", column, covers(both.ci_low, both.ci_high, gain)
        yield "Difference, lower end", column, paired.interval.ci_low <= gain
        yield "Difference, upper end", column, paired.interval.ci_high >= gain
        yield "AUC, lower end", column, alone.ci_low <= 0.71
        yield "AUC, upper end", column, alone.ci_high >= 0.71


def measures_trial(rng):
    """Calibration, net benefit and rank correlation, of probabilities that are the true ones."""
    gap, cut, seed = separation(0.71), PREVALENCE, rng.integers(2**31)
    benefit = ndtr(gap / 2) * PREVALENCE - ndtr(-gap / 2) * (1 - PREVALENCE) * cut / (1 - cut)
    for cases in CASES:
        labels, noise = draw_cases(rng, cases, correlation=0.5)
        risks = expit(gap * (noise[0] + gap * labels - gap / 2) + logit(PREVALENCE))
        for name, each, truth in [
            ("Calibration intercept", stats.calibration_intercept(labels, risks), 0),
            ("Calibration slope", stats.calibration_slope(labels, risks), 1),
            ("Net benefit", stats.net_benefits(labels, risks, [cut], DRAWS, seed)[0], benefit),
            ("Rank correlation", stats.rank_correlation(*noise, DRAWS, seed), SPEARMAN),
        ]:
            yield name, f"{cases} cases", covers(each.ci_low, each.ci_high, truth)


def draw_cells(rng, slides, slides_with_class):
    """Each cell's slide, class and region. A region is one class on one slide."""
    holders = [rng.permutation(slides)[:count] for count in slides_with_class]
    classes = np.repeat(np.arange(CLASSES), [*map(len, holders)])
    sizes = np.ceil(rng.lognormal(np.log(30), 0.7, len(classes))).astype(int)
    regions = np.repeat(np.arange(len(classes)), sizes)
    return np.concatenate(holders)[regions], classes[regions], regions


def draw_ratings(rng, slides):
    """Three raters, who are right or else guess. Some regions are harder than others."""
    # Agreement depends on how common a class is, so that must vary between studies too.
    slides_with_class = rng.binomial(slides, np.divide(SLIDES_WITH_CLASS, SLIDES))
    groups, classes, regions = draw_cells(rng, slides, slides_with_class)
    accuracy = rng.beta(4, 1, regions.max() + 1)[regions, None]
    guesses = rng.integers(CLASSES, size=(len(classes), 3))
    return np.where(rng.random(guesses.shape) < accuracy, classes[:, None], guesses), groups


def agreement_estimates(ratings, groups, draws, seed):
    return {"Kappa": stats.fleiss_kappa(ratings, groups, draws, seed)} | {
        f"Consensus, class on about {SLIDES_WITH_CLASS[k]} slides": stats.consensus_share(
            ratings, k, groups, draws, seed
        )
        for k in SHOWN_CLASSES
    }


@cache
def agreement_truths():
    ratings, _ = draw_ratings(np.random.default_rng(0), slides=20_000)
    return agreement_estimates(ratings, None, draws=1, seed=0)


def slides_trial(rng):
    slides, classes, regions = draw_cells(rng, SLIDES, SLIDES_WITH_CLASS)
    seed, spread = rng.integers(2**31), np.hypot(1, REGION_SPREAD)
    noise = rng.normal(size=(len(classes), CLASSES))
    noise += rng.normal(0, REGION_SPREAD, (regions.max() + 1, CLASSES))[regions]
    rows = []
    for truth in (0.93, 0.999):
        scores = noise + separation(truth, spread, spread) * np.eye(CLASSES)[classes]
        by_class, mean = stats.one_vs_rest_aucs(classes, scores, slides, DRAWS, seed)
        for k in SHOWN_CLASSES:
            rows.append(
                (f"AUC {truth}, class on {SLIDES_WITH_CLASS[k]} slides", by_class[k], truth)
            )
        rows.append((f"AUC {truth}, mean of {CLASSES} classes", mean, truth))
    agreement = agreement_estimates(*draw_ratings(rng, SLIDES), DRAWS, seed)
    rows += [(name, each, agreement_truths()[name].value) for name, each in agreement.items()]
    for name, each, truth in rows:
        yield name, "Jackknife", covers(each.ci_low, each.ci_high, truth)
        yield name, "Percentile (paper)", covers(each.percentile_low, each.percentile_high, truth)


def plain_swap_p(rng, labels, scores, baseline):
    """One-sided p from swapping the two values of each case, with no studentising."""
    swap = rng.random((PERMUTATIONS + 1, len(labels))) < 0.5
    swap[0] = False
    first, second = np.where(swap, baseline, scores), np.where(swap, scores, baseline)
    gains = (rankdata(first, axis=1) - rankdata(second, axis=1)) @ labels
    return np.mean(gains >= gains[0])


def null_p_values(rng, cases):
    labels, noise = draw_cases(rng, cases, correlation=0.95)
    seed, scores = rng.integers(2**31), noise[0] + separation(0.71) * labels
    yield "AUC against chance", stats.auc_permutation_p(labels, noise[0], PERMUTATIONS, seed)
    # Each baseline has the model's AUC, but spreads the positives' scores in its own way.
    for spread in (1, 0.4, 2.5):
        baseline = np.where(labels, spread * noise[1] + separation(0.71, spread), noise[1])
        test = stats.paired_auc_test(labels, scores, baseline, PERMUTATIONS, seed)
        ranks = rankdata([scores, baseline], axis=1)
        yield f"Spread {spread}: studentised rank swap", test.p
        yield f"Spread {spread}: studentised rank swap, two-sided", test.p_two_sided
        yield f"Spread {spread}: plain rank swap", plain_swap_p(rng, labels, *ranks)
        yield f"Spread {spread}: plain score swap", plain_swap_p(rng, labels, scores, baseline)


def tests_trial(rng):
    for cases in CASES:
        for name, p in null_p_values(rng, cases):
            yield name, f"{cases} cases", p <= 0.05


# Over six pattern shares, smoking and five features without an effect.
EFFECTS = 0.6 * np.eye(12)[1] + 0.5 * np.eye(12)[6]
TERMS = {
    "Smoking": np.eye(12)[6],
    "Solid against acinar": np.eye(12)[1] - np.eye(12)[0],
    "No effect": np.eye(12)[7],
    "No effect against acinar": np.eye(12)[2] - np.eye(12)[0],
}


def draw_training_set(rng, cases):
    shares, smoking = rng.dirichlet(np.ones(6), cases), rng.random(cases) < 0.3
    features = np.column_stack(
        [
            (shares - 1 / 6) / np.sqrt(5 / 252),
            (smoking - 0.3) / np.sqrt(0.21),
            rng.normal(size=(cases, 5)),
        ]
    )
    return features, rng.random(cases) < expit(features @ EFFECTS - 1)


@cache
def coefficient_truths(inverse_penalty):
    """What the penalised fit estimates: a huge sample, with as much penalty for each case."""
    features, labels = draw_training_set(np.random.default_rng(0), 400_000)
    scaled = inverse_penalty * TRAINING_CASES / len(labels)
    (fit,) = LogisticFits(features, scaled).fit(labels[None])
    return {name: weights @ fit[1:] for name, weights in TERMS.items()}


def coefficient_results(rng):
    features, labels = draw_training_set(rng, TRAINING_CASES)
    for inverse_penalty in INVERSE_PENALTIES:
        contrasts, seed = np.array(list(TERMS.values())), rng.integers(2**31)
        results = coefficient_inference(features, labels, inverse_penalty, contrasts, REFITS, seed)
        for name, (estimate, p, *_) in zip(TERMS, results, strict=True):
            yield name, inverse_penalty, estimate, p


def coefficients_trial(rng):
    for name, inverse_penalty, estimate, _ in coefficient_results(rng):
        truth = coefficient_truths(inverse_penalty)[name]
        yield name, f"C = {inverse_penalty}", covers(estimate.ci_low, estimate.ci_high, truth)
        if inverse_penalty == LIGHT_INVERSE_PENALTY:
            truth = TERMS[name] @ EFFECTS
            yield name, "C = 1, true effect", covers(estimate.ci_low, estimate.ci_high, truth)


def coefficient_tests_trial(rng):
    for name, inverse_penalty, _, p in coefficient_results(rng):
        if name.startswith("No effect"):
            yield name, f"C = {inverse_penalty}", p <= 0.05


def covers(low, high, truth):
    return low is not None and low <= truth <= high


def print_table(part, trial, repeats):
    rng = np.random.default_rng(1)
    table = defaultdict(lambda: defaultdict(int))
    for _ in range(repeats):
        for row, column, happened in trial(rng):
            table[row][column] += happened
    low, high = TARGETS[part]
    columns = list(next(iter(table.values())))
    print(f"\n{part}: % of {repeats} repeats, in bold where outside {low} to {high}\n")
    print("| | " + " | ".join(columns) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for row, counts in table.items():
        rates = [100 * counts[column] / repeats for column in columns]
        cells = [f"{rate:.1f}" if low <= rate <= high else f"**{rate:.1f}**" for rate in rates]
        print(f"| {row} | " + " | ".join(cells) + " |", flush=True)


def main():
    trials = {"cases": cases_trial, "slides": slides_trial, "tests": tests_trial}
    trials |= {"coefficients": coefficients_trial, "coefficient_tests": coefficient_tests_trial}
    trials |= {"test_intervals": test_intervals_trial, "measures": measures_trial}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2000)
    parser.add_argument("--only", choices=trials)
    arguments = parser.parse_args()
    for part in [arguments.only] if arguments.only else trials:
        print_table(part, trials[part], arguments.repeats)


if __name__ == "__main__":
    main()
