from lungtmb.models.weakly_supervised import LabelledCase
from lungtmb.tuning.settings import candidates
from lungtmb.tuning.weak import share_of


def test_candidates_change_only_what_they_name(profile):
    base = profile("smoke").train_weak
    found = candidates(base, [{"fit.perturbation.hue": 0.2, "bag_tiles": 3}], "search.weak")
    assert list(found) == ["as set", "fit.perturbation.hue: 0.2, bag_tiles: 3"]
    changed = {"train_weak.fit.perturbation.hue": 0.2, "train_weak.bag_tiles": 3}
    assert list(found.values()) == [base, profile("smoke", changed).train_weak]
    assert candidates(base, [], "search.weak") == {}


def test_shares_keep_the_class_balance_and_nest():
    cases = [LabelledCase((), number < 30, number) for number in range(100)]
    tenth, half = (share_of(cases, share, seed=0) for share in (0.1, 0.5))
    assert [sum(case.label for case in part) for part in (tenth, half)] == [3, 15]
    assert (len(tenth), len(half)) == (10, 50)
    assert set(tenth) < set(half)
    assert share_of(cases, 1, seed=0) == cases
