"""A logistic regression on standardised features, and the numeric columns that it takes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit

from lungtmb.cohort.settings import GAP, LEVELS
from lungtmb.stats.coefficients import LogisticFits
from lungtmb.tmb.blocks import Feature, Kind, input_of, level_column, level_of
from lungtmb.tmb.levels import least_cases

Matrix = NDArray[np.float64]
# From standardised values, labels and an inverse penalty to the intercept and the coefficients.
Solver = Callable[[Matrix, NDArray[np.bool_], float], Matrix]

OVER_15Y, WITHIN_15Y = "smoking_former_over_15y", "smoking_former_within_15y"
UNTIMED = "smoking_former"
SMALL_FIT = 300_000  # cases x terms x terms, beyond which scikit-learn is the quicker


@dataclass(frozen=True)
class Design:
    """Cases by numeric columns. No case's row depends on another case's values."""

    columns: list[str]
    values: Matrix

    @classmethod
    def of(cls, cases: Mapping[str, Any], inputs: Sequence[str]) -> "Design":
        """The design of these inputs, in which the reference of sex or smoking has no column.

        `cases` maps each input to one case's value, or to a column of them. A declared feature has
        a column that flags its gaps, and one for its number or for each of its levels.
        """
        columns: dict[str, Matrix] = {}
        for name in inputs:
            if Feature.of(name).kind is Kind.DECLARED:
                columns |= _declared_columns(name, np.atleast_1d(np.asarray(cases.get(name))))
                continue
            if name not in LEVELS:
                columns[name] = np.asarray(cases[name], float)
                continue
            if not np.isin(np.asarray(cases[name]), LEVELS[name]).all():
                raise ValueError(f"{name} must be one of {', '.join(LEVELS[name])}")
            for level in LEVELS[name][1:]:
                columns[f"{name}_{level}"] = np.asarray(cases[name] == level, float)
        return cls(list(columns), np.column_stack(list(columns.values())))

    @property
    def inputs(self) -> list[str]:
        """The inputs that the columns stand for, each once."""
        return list(dict.fromkeys(map(input_of, self.columns)))

    def rows(self, index: NDArray[Any]) -> "Design":
        """The design of some of the cases."""
        return Design(self.columns, self.values[index])

    def only(self, inputs: Collection[str]) -> "Design":
        """The design of some of the inputs."""
        kept = [i for i, column in enumerate(self.columns) if input_of(column) in inputs]
        return Design([self.columns[i] for i in kept], self.values[:, kept])

    def over_15y_share(self) -> float | None:
        """The share who quit over 15 years ago, among former smokers whose time is known.

        It is None unless both levels have their `least_cases`.
        """
        totals = dict(zip(self.columns, self.values.sum(axis=0), strict=True))
        over, within = totals.get(OVER_15Y, 0), totals.get(WITHIN_15Y, 0)
        are_seen = min(over, within) >= least_cases(len(self.values))
        return float(over / (over + within)) if are_seen else None

    def with_former_smokers_resolved(self, over_15y_share: float | None) -> "Design":
        """The design in which an untimed former smoker is a mixture of the two timed levels.

        Without a share, all former smokers merge into one level.
        """
        if UNTIMED not in self.columns:
            return self
        columns = dict(zip(self.columns, self.values.T, strict=True))
        if over_15y_share is None:
            columns[UNTIMED] = columns[UNTIMED] + columns.pop(OVER_15Y) + columns.pop(WITHIN_15Y)
        else:
            untimed = columns.pop(UNTIMED)
            columns[OVER_15Y] = columns[OVER_15Y] + over_15y_share * untimed
            columns[WITHIN_15Y] = columns[WITHIN_15Y] + (1 - over_15y_share) * untimed
        return Design(list(columns), np.column_stack(list(columns.values())))

    def terms(self) -> tuple[list[str], dict[str, str]]:
        """The columns that these cases support a coefficient for, and each category's reference.

        That is a declared category's commonest level. Its other levels need their `least_cases`.
        So do a declared feature's values, and the gaps beside them for their flag.
        """
        cases, least = len(self.values), least_cases(len(self.values))
        totals = dict(zip(self.columns, self.values.sum(axis=0), strict=True))
        terms, references = [], {}
        for column in self.columns:
            name, level = input_of(column), level_of(column)
            has_values = cases - totals.get(level_column(name, GAP), 0) >= least
            if has_values and (not level or totals[column] >= least):
                terms.append(column)
        for column in sorted(terms, key=lambda column: -totals[column]):
            if level_of(column) not in {"", GAP} and input_of(column) not in references:
                references[input_of(column)] = level_of(column)
                terms.remove(column)
        return terms, references

    def with_gaps(
        self, terms: Sequence[str], references: Mapping[str, str]
    ) -> tuple[Matrix, NDArray[np.bool_]]:
        """The values of `terms`, and which to impute: gaps, and levels that have no term."""
        columns = dict(zip(self.columns, self.values.T, strict=True))
        absent = np.zeros(len(self.values))  # a level that none of these cases is at
        values = np.empty((len(self.values), len(terms)))
        is_gap = np.zeros(values.shape, bool)
        for index, term in enumerate(terms):
            values[:, index] = columns.get(term, absent) if level_of(term) else columns[term]
            name = input_of(term)
            if (flag := level_column(name, GAP)) == term or flag not in columns:
                continue
            is_gap[:, index] = columns[flag]
            if name in references:
                levels = [each for each in terms if input_of(each) == name and each != flag]
                levels.append(level_column(name, references[name]))
                is_gap[:, index] = ~np.any([columns.get(each, absent) for each in levels], axis=0)
        return values, is_gap


def solve(values: Matrix, labels: NDArray[np.bool_], inverse_penalty: float) -> Matrix:
    """The intercept and coefficients of scikit-learn's logistic regression."""
    from sklearn.linear_model import LogisticRegression  # here, as it takes a second to load

    model = LogisticRegression(C=inverse_penalty, solver="newton-cholesky", tol=1e-8)
    return np.append(model.fit(values, labels).intercept_, model.coef_)


def solve_quickly(values: Matrix, labels: NDArray[np.bool_], inverse_penalty: float) -> Matrix:
    """The same as `solve`, without the checks that are most of a small fit's time.

    That takes over for a large fit, and if plain Newton steps fail for want of a penalty.
    """
    if values.size * values.shape[1] > SMALL_FIT:
        return solve(values, labels, inverse_penalty)
    with suppress(np.linalg.LinAlgError):
        (found,) = LogisticFits(values, inverse_penalty).fit(labels[None])
        if np.isfinite(found).all():
            return np.asarray(found)
    return solve(values, labels, inverse_penalty)


@dataclass(frozen=True)
class Regression:
    """A fitted ridge logistic regression, with the scaling and imputation of its training cases."""

    inputs: list[str]
    inverse_penalty: float
    coefficients: dict[str, float]  # for each standard deviation of the training cases
    intercept: float
    means: list[float]  # which also fill the gaps
    scales: list[float]
    over_15y_share: float | None
    references: dict[str, str] = field(default_factory=dict)  # of the declared categories

    @classmethod
    def fit(
        cls,
        design: Design,
        labels: NDArray[np.bool_],
        inverse_penalty: float,
        solver: Solver = solve,
    ) -> "Regression":
        """The regression of `labels` on `design`. `inverse_penalty` is scikit-learn's C."""
        share = design.over_15y_share()
        design = design.with_former_smokers_resolved(share)
        terms, references = design.terms()
        if not terms:
            prior = float(logit(labels.mean()))
            return cls(design.inputs, inverse_penalty, {}, prior, [], [], share, references)
        values, is_gap = design.with_gaps(terms, references)
        means = values.mean(axis=0, where=~is_gap)
        centred = np.where(is_gap, 0, values - means)
        known = np.where(is_gap, np.nan, values)
        scales = np.where(np.nanmax(known, 0) > np.nanmin(known, 0), centred.std(axis=0), 1)
        intercept, *coefficients = solver(centred / scales, labels, inverse_penalty).tolist()
        return cls(
            design.inputs,
            inverse_penalty,
            dict(zip(terms, coefficients, strict=True)),
            intercept,
            means.tolist(),
            scales.tolist(),
            share,
            references,
        )

    def standardised(self, design: Design) -> Matrix:
        """The standardised values, with one column for each coefficient. A gap is the mean.

        Columns are found by name, as a saved model outlives any order.
        """
        design = design.only(self.inputs).with_former_smokers_resolved(self.over_15y_share)
        values, is_gap = design.with_gaps(list(self.coefficients), self.references)
        return np.asarray(np.where(is_gap, 0, values - self.means) / self.scales)

    def logits(self, design: Design) -> Matrix:
        """Each case's log odds."""
        return self.standardised(design) @ list(self.coefficients.values()) + self.intercept

    def probabilities(self, design: Design) -> Matrix:
        """Each case's probability."""
        return np.asarray(expit(self.logits(design)))

    def contributions(self, design: Design) -> dict[str, Matrix]:
        """Each input's part of `logits`, with the levels of a category taken together."""
        terms = self.standardised(design) * list(self.coefficients.values())
        owners = np.array([input_of(column) for column in self.coefficients], str)
        return {name: terms[:, owners == name].sum(axis=1) for name in self.inputs}

    def training_averages(self) -> dict[str, float | dict[str, float]]:
        """Each number's mean, and the shares of each category's levels, among the training cases.

        Gaps are left out, and so is an input that training hardly saw. Former smokers count as one
        level, since those whose time is unknown were spread over the two timed ones.
        """
        means = dict(zip(self.coefficients, self.means, strict=True))
        references = {name: levels[0] for name, levels in LEVELS.items()} | self.references
        averages: dict[str, float | dict[str, float]] = {}
        for name in self.inputs:
            if name in references:
                shares = defaultdict[str, float](float)
                for column, mean in means.items():
                    if input_of(column) == name and level_of(column) != GAP:
                        merged = UNTIMED if column in (OVER_15Y, WITHIN_15Y) else column
                        shares[level_of(column) or merged.removeprefix(f"{name}_")] += mean
                averages[name] = {references[name]: 1 - sum(shares.values()), **shares}
            elif name in means:
                averages[name] = means[name]
        return averages


def _declared_columns(name: str, values: NDArray[Any]) -> dict[str, Matrix]:
    is_gap = pd.isna(values)
    if levels := sorted({value for value in values.tolist() if isinstance(value, str)}):
        known = np.where(is_gap, GAP, values)
        columns = {level_column(name, level): known == level for level in levels}
    else:
        columns = {name: np.where(is_gap, 0, values)}
    columns[level_column(name, GAP)] = is_gap
    return {column: each.astype(float) for column, each in columns.items()}
