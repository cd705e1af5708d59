"""`lungtmb compare` on a real Git and DVC repository, whose toy stages write the real files."""

import copy
import io
import json
import runpy
import shutil
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from dvc.repo import Repo
from markdown_it import MarkdownIt
from rich.console import Console
from ruamel.yaml import YAML
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

from lungtmb.cli.compare import compare
from lungtmb.comparison import views
from lungtmb.comparison.compare import compare_revisions
from lungtmb.comparison.staleness import Change
from lungtmb.errors import InputError
from lungtmb.stats.differences import PairedAucs, variance_among_members
from lungtmb.stats.roc import auc_over_cases
from tests.studies import commit, git

pytestmark = pytest.mark.slow

TOY_FILE = Path(__file__).with_name("toy_pipeline.py")
TOY = runpy.run_path(str(TOY_FILE))
MODELS, PATCHES = "TMB models", "Histology on calibration slides"


def write_params(study, changes):
    params = copy.deepcopy(TOY["PARAMS"])
    for key, value in changes.items():
        section, name = key.split(".")
        params[section][name] = value
    YAML().dump(params, study / "params.yaml")


def save(study, branch, changes, stages=tuple(TOY["STAGES"]), edit=None):
    """Runs stages on a new branch from main. `dvc commit` spares starting Python for each."""
    if branch != "main":
        git(study, "switch", "--quiet", "--create", branch, "main")
    write_params(study, changes)
    for stage in stages:
        TOY["run"](study, stage)
    if edit:
        edit(study / "data")
    with chdir(study), Repo() as repo:
        for target in [None] if len(stages) == len(TOY["STAGES"]) else stages:
            repo.commit(target, force=True)
    commit(study)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    study = tmp_path_factory.mktemp("compare")
    git(study, "init", "--quiet", "--initial-branch", "main")
    git(study, "config", "user.name", "Test")
    git(study, "config", "user.email", "test@example.org")
    Repo.init(str(study)).close()
    shutil.copy(Path(__file__).parents[1] / ".dvc/config", study / ".dvc/config")
    shutil.copy(TOY_FILE, study / "toy.py")
    (study / "library").mkdir()
    (study / "library/module.py").write_text("# A folder of code is a dependency too.\n")
    (study / "library/.DS_Store").write_text("In Git, but not in the folder's hash.")
    (study / ".dvcignore").write_text(".DS_Store\n")
    (study / ".gitignore").write_text("/data\n")
    YAML().dump(TOY["DVC_YAML"], study / "dvc.yaml")
    save(study, "main", {})
    return study


@pytest.fixture
def study(original, tmp_path, monkeypatch):
    monkeypatch.delenv("DVC_ROOT")
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "study"))
    return tmp_path / "study"


def verdicts(comparison, section=MODELS):
    return {row.name: row.verdict for row in comparison.rows if row.section == section}


def every_view(comparison):
    console = Console(file=io.StringIO(), width=200)
    console.print(views.terminal(comparison))
    return [console.file.getvalue(), views.markdown(comparison), views.as_json(comparison)]


def warnings(comparison):
    return " ".join(json.loads(views.as_json(comparison))["warnings"])


def command(*arguments):
    app = typer.Typer()
    app.command()(compare)
    return CliRunner().invoke(app, arguments)


def saved_aucs(study, subset):
    rows = pd.read_csv(study / "data/stage_two/predictions.csv")
    rows = rows[(rows.threshold == "primary") & rows[subset]]
    aucs = {model: roc_auc_score(rows.high, rows[model]) for model in rows.columns[6:]}
    file = "calibrate/cells.npz" if subset == "tmb_train" else "map_slides/test_cells/own.npz"
    with np.load(study / "data" / file) as cells:
        by_class = {
            name: roc_auc_score(cells["names"][cells["labels"]] == name, scores)
            for name, scores in zip(cells["classes"], cells["probabilities"].T, strict=True)
        }
    return aucs | by_class | {"mean": np.mean([*by_class.values()])}


def test_a_real_change_is_found_with_the_saved_aucs_and_names_nobody(study):
    before = {subset: saved_aucs(study, subset) for subset in ("tmb_train", "tmb_test")}
    save(study, "blind", {"train_histology.skill": 0.1, "train_weak.skill": 0})
    for test, subset in enumerate(before):
        found = compare_revisions(study, "main", "blind", bool(test))
        assert {row.name: row.auc_a for row in found.rows} == pytest.approx(before[subset])
        assert {r.name: r.auc_b for r in found.rows} == pytest.approx(saved_aucs(study, subset))
        assert [row.verdict for row in found.rows] == ["identical", *["worse"] * 6]
        assert [row.allows_for_training for row in found.rows] == [False, *[True] * 6]
        assert found.regressed and not found.warnings
        for text in every_view(found):
            assert "synthetic" in text
            assert not any(secret in text for secret in ("PATIENT", "SLIDE", str(study.parent)))
    assert found.parameters == [
        Change("train_histology.skill", 1.5, 0.1),
        Change("train_weak.skill", 1.5, 0),
    ]

    assert command("main").exit_code == 0
    assert command("main", "--fail-on-regression").exit_code == 1
    gain = command(
        "blind", git(study, "rev-parse", "main"), "--fail-on-regression", "--format=json"
    )
    assert (gain.exit_code, json.loads(gain.stdout)["conclusion"]) == (
        0,
        "B is better in 6 of 7 rows.",
    )


def test_a_lucky_seed_is_no_gain(study):
    save(study, "one", {"train_histology.luck": 0.7, "train_histology.seed": 4})
    save(study, "two", {"train_histology.luck": 0.7, "train_histology.seed": 7})
    found = compare_revisions(study, "one", "two")
    assert [change.key for change in found.parameters] == ["train_histology.seed"]
    assert found.retrained == ["LungCNN-Histo"]
    assert set(verdicts(found, PATCHES).values()) == {"within training noise"}
    assert verdicts(found)["histology"] in ("within training noise", "no clear change")
    assert verdicts(found)["ws_s1"] == "identical"


def test_a_setting_for_inference_alone_is_no_retraining(study):
    save(study, "turned", {"train_histology.orientations": 8})
    found = compare_revisions(study, "main", "turned")
    assert verdicts(found, PATCHES)["mean"] == verdicts(found)["histology"] == "better"
    assert not found.retrained and not any(row.allows_for_training for row in found.rows)


def cross_validated(feature, high, folds):
    logits = feature.copy()
    for fold in set(folds):
        out = folds == fold
        model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10))
        model.fit(feature[~out].to_frame(), high[~out])
        logits[out] = model.decision_function(feature[out].to_frame()) - logit(high[~out].mean())
    return logits


@pytest.mark.parametrize("subset", ["tmb_train", "tmb_test"])
def test_training_noise_is_that_of_each_replica_and_fold(study, subset):
    def read():
        saved = pd.read_csv(study / "data/stage_two/predictions.csv")
        saved = saved[(saved.threshold == "primary") & saved[subset]].set_index("case_id")
        cases = pd.read_csv(study / "data/features/cases.csv", index_col="case_id")
        replicas = pd.read_csv(study / "data/features/replicas.csv")
        by_replica = replicas.pivot(index="case_id", columns="replica", values="fraction_solid")
        if subset == "tmb_train":
            training, folds = by_replica.loc[saved.index], cases.stage_two_fold[saved.index]
            by_replica = training.apply(cross_validated, args=(saved.high, folds))
        members = {"histology": by_replica, "ws_s1": cases.filter(like="_fold_")}
        return saved.join(cases.weak_fold), members

    a, members_a = read()
    save(study, "seeds", {"train_histology.seed": 1, "train_weak.seed": 1})
    b, members_b = read()
    rows = {r.name: r for r in compare_revisions(study, "main", test=subset == "tmb_test").rows}
    for model in members_a:
        aucs = PairedAucs(*(auc_over_cases(a.high.values, side[model].values) for side in (a, b)))
        alone = [
            side[model].loc[a.index].apply(lambda scores: roc_auc_score(a.high, scores))
            for side in (members_a, members_b)
        ]
        noise = variance_among_members(*alone, averaged=model == "histology")
        if (model, subset) == ("ws_s1", "tmb_train"):
            noise = [aucs.variance_among_folds(a.weak_fold.values)]
        expected = pytest.approx(aucs.difference(*noise).p)
        assert rows[model].p == expected
        assert aucs.difference().p != expected


def test_one_replica_cannot_tell(study):
    save(study, "single", {"train_histology.replicas": 1, "train_histology.skill": 0.1})
    found = compare_revisions(study, "main")
    changed = [row for row in found.rows if row.verdict != "identical"]
    assert [(r.verdict, r.difference.reason) for r in changed] == [
        ("cannot tell", "training noise needs two replicas")
    ] * 5


def test_a_probe_whose_luck_was_not_measured_cannot_show_a_gain(study):
    def probed(*files):
        return lambda data: [(data / "train_histology" / name).write_text("1") for name in files]

    def histology_verdicts(a, b):
        found = compare_revisions(study, a, b)
        return {verdicts(found)["histology"], *verdicts(found, PATCHES).values()}

    save(study, "blind", {"train_histology.skill": 0.1})
    save(study, "unshared", {}, edit=probed("probe.weights.h5"))
    save(study, "same_probe", {"train_histology.skill": 0.1}, edit=probed("probe.weights.h5"))
    save(study, "shared", {}, edit=probed("probe.weights.h5", "probe_shares.weights.h5"))
    assert histology_verdicts("blind", "unshared") == {"cannot tell"}
    assert histology_verdicts("same_probe", "unshared") == {"better"}
    assert histology_verdicts("blind", "shared") == {"better"}


def test_a_network_that_is_borrowed_unchanged_has_no_training_noise(study):
    def histology_verdicts(a, b):
        found = compare_revisions(study, a, b)
        return {verdicts(found)["histology"], *verdicts(found, PATCHES).values()}, found

    # With one replica, a network that was trained here could get no verdict.
    alone = {"train_histology.replicas": 1, "borrow.model": "lender"}
    save(study, "blind", alone | {"borrow.sha256": "a", "train_histology.skill": 0.1})
    save(study, "sharp", alone | {"borrow.sha256": "b"})
    save(study, "further", alone | {"borrow.sha256": "a", "borrow.train_further": True})
    said, found = histology_verdicts("blind", "sharp")
    assert said == {"better"} and not found.retrained
    assert "do not borrow the same" in warnings(found)
    said, found = histology_verdicts("blind", "main")
    assert said == {"better"} and found.retrained == ["LungCNN-Histo"]
    said, found = histology_verdicts("blind", "further")
    assert said == {"cannot tell"} and not warnings(found)


def test_development_verdicts_never_see_held_out_cases(study):
    def scramble(data):
        for file in ("features/cases.csv", "stage_two/predictions.csv"):
            rows = pd.read_csv(data / file)
            for column in rows.filter(regex="high|burden|solid|histology|ws_s1"):
                rows.loc[rows.tmb_test, column] = rows[column][rows.tmb_test].to_numpy()[::-1]
            rows.to_csv(data / file, index=False)
        (data / "map_slides/test_cells/own.npz").write_text("unreadable")

    seeds = {"train_histology.seed": 1, "train_weak.seed": 1}
    save(study, "scrambled", seeds, edit=scramble)
    save(study, "plain", seeds)
    plain, scrambled = (compare_revisions(study, "main", b) for b in ("plain", "scrambled"))
    assert plain.rows == scrambled.rows


def test_differing_cases_and_labels_come_first_and_are_left_out(study):
    burden = pd.read_csv(study / "data/features/cases.csv").burden[:150]
    relabelled = burden.between(100, 105).sum()
    save(study, "other", {"split.held_out_from": 150, "thresholds.primary": 105})
    found = compare_revisions(study, "main")
    assert "150 are shared, 10 only in A and 0 only in B" in warnings(found)
    assert "held-out: 10." in warnings(found)
    assert f"Labels differ for {relabelled} of 150" in warnings(found)
    assert {row.cases for row in found.rows if row.section == MODELS} == {150 - relabelled}
    assert all("Cases differ" in text.splitlines()[0] for text in every_view(found)[:2])


def test_a_new_threshold_is_not_passed_off_as_no_change(study):
    write_params(study, {"thresholds.primary": 105})
    assert "parameters changed: thresholds.primary." in warnings(compare_revisions(study, "main"))
    save(study, "other", {"thresholds.secondary": 90})
    found = compare_revisions(study, "main")
    assert set(verdicts(found).values()) == {"identical"}
    assert "does not judge the change to `thresholds.secondary`" in views.markdown(found)


def test_patches_pair_by_slide_position_and_class_name(study):
    def rearrange(data):
        with np.load(data / "calibrate/cells.npz") as file:
            cells = dict(file)
        for name in ("labels", "probabilities", "groups", "slide_of_cell", "positions"):
            cells[name] = cells[name][:149:-1]  # backwards, without the first slide
        cells["labels"][:7] = 0
        for names, numbers in (("slides", "slide_of_cell"), ("names", "labels")):
            cells[names], cells[numbers] = (
                cells[names][::-1],
                len(cells[names]) - 1 - cells[numbers],
            )
        cells["classes"] = cells["classes"][::-1]
        cells["probabilities"] = cells["probabilities"][:, ::-1]
        np.savez(data / "calibrate/cells.npz", **cells)

    save(study, "rearranged", {}, ["calibrate"], rearrange)
    found = compare_revisions(study, "main")
    assert set(verdicts(found, PATCHES).values()) == {"identical"}
    assert f"Identical throughout: `{MODELS}`, `{PATCHES}`." in views.markdown(found)
    assert "150 only in A, 0 only in B and 7 with another label" in warnings(found)


def test_a_model_on_one_side_only_is_not_passed_off_as_no_change(study):
    whole = json.loads(command("main", "--format=json").stdout)["conclusion"]
    assert whole == "The compared predictions are identical."
    save(study, "fewer", {"stage_two.models": {"clinical": ["clinical"]}}, ["stage_two"])
    fewer = json.loads(command("main", "--format=json").stdout)["conclusion"]
    assert fewer == f"{whole} Some results were not compared."


def test_an_encoder_is_compared_with_the_one_that_it_replaces(study):
    def rename(name, data):
        for file in [*data.glob("features/*.csv"), *data.glob("stage_two/*")]:
            file.write_text(file.read_text().replace("ws_s1", name))

    save(study, "old", {}, edit=partial(rename, "uni"))
    expected = saved_aucs(study, "tmb_train")["uni"]
    save(study, "new", {"train_weak.skill": 0.1}, edit=partial(rename, "virchow"))
    found = compare_revisions(study, "old", "new")
    (row,) = (row for row in found.rows if row.name == "uni to virchow")
    assert row.verdict == "worse" and not found.notes
    assert (row.auc_a, row.auc_b) == pytest.approx(
        (expected, saved_aucs(study, "tmb_train")["virchow"])
    )


def test_models_of_different_targets_are_not_compared(study):
    def retarget(data):
        file = data / "stage_two/models.json"
        file.write_text(file.read_text().replace('"column": null', '"column": "EGFR"'))

    save(study, "egfr", {}, ["stage_two"], edit=retarget)
    found = compare_revisions(study, "main", "egfr")
    assert not verdicts(found)
    assert "the targets differ" in views.markdown(found)


def test_a_run_that_was_not_made_is_called_stale(study):
    write_params(study, {"train_weak.seed": 5})
    found = compare_revisions(study, "main")
    assert found.parameters == []
    assert all("B are stale" in text.splitlines()[0] for text in every_view(found)[:2])
    assert warnings(found).endswith("parameters changed: train_weak.seed.")
    gate = command("main", "--fail-on-regression", "--format=json")
    assert gate.exit_code == 2
    assert json.loads(gate.stdout)["conclusion"].startswith("B has changes that were not run")

    save(study, "half", {"train_weak.seed": 5}, ["train_weak"])
    assert warnings(compare_revisions(study, "half", "main")).endswith("they ran: features.")


@pytest.mark.parametrize("file", ["toy.py", "library/module.py", "library/new.py"])
def test_changed_code_is_stale_in_the_workspace_and_in_a_commit(study, file):
    with (study / file).open("a") as code:
        code.write("# edited\n")
    commit(study)
    for name in ("workspace", "main"):
        found = compare_revisions(study, "main~", name)
        assert (found.a.stale, found.b.stale) == (False, True)
        assert "stage_two" in warnings(found)


def test_the_workspace_is_read_by_its_lock_and_left_alone(study):
    save(study, "blind", {"train_weak.skill": 0})
    git(study, "switch", "--quiet", "main")  # data/ still holds the branch's files
    left = (study / "data/stage_two/predictions.csv").read_bytes()
    assert verdicts(compare_revisions(study, "blind", "workspace"))["ws_s1"] == "better"
    assert (study / "data/stage_two/predictions.csv").read_bytes() == left
    assert git(study, "status", "--porcelain") == ""


def test_outputs_come_from_a_remote_and_missing_ones_are_named(study, tmp_path):
    save(study, "blind", {"train_weak.skill": 0})
    with Repo(str(study)) as repo, repo.config.edit("local") as config:
        config["remote"]["store"], config["core"]["remote"] = {"url": str(tmp_path / "r")}, "store"
    with chdir(study), Repo() as repo:
        repo.push(["features", "stage_two"], all_branches=True)
    shutil.rmtree(study / ".dvc/cache")
    shutil.rmtree(study / "data")
    found = compare_revisions(study, "main", "blind")
    assert verdicts(found)["ws_s1"] == "worse" and not verdicts(found, PATCHES)
    assert "Histology is not compared" in views.markdown(found)
    assert found.retrained == ["WS-S1"]  # with its weights unlisted

    shutil.rmtree(tmp_path / "r")
    failed = command("main", "--fail-on-regression")
    assert failed.exit_code == 2
    assert "`stage_two` for 'main'" in failed.stderr and str(tmp_path) not in failed.stderr


def test_a_revision_is_compared_as_far_as_its_outputs_go(study):
    def with_less(data):
        replicas = pd.read_csv(file := data / "features/replicas.csv")
        replicas[["case_id", "replica"]].to_csv(file, index=False)  # as for a spatial feature
        (data / "calibrate/cells.npz").rename(data / "calibrate/class_weights.json")
        (data / "map_slides/test_cells/own.npz").rename(data / "map_slides/cells.csv")

    save(study, "less", {"train_histology.seed": 1, "train_weak.skill": 0}, edit=with_less)
    for test, split in [(False, "Histo-Calibration"), (True, "Histo-Test")]:
        found = compare_revisions(study, "less", "main", test)
        assert [row.verdict for row in found.rows] == ["identical", "cannot tell", "better"]
        assert found.rows[1].difference.reason == "training noise was not saved"
        assert f"has no annotated slide in {split}" in views.markdown(found)


def test_bad_revisions_get_a_message(study, tmp_path):
    for name in ("typo", "", "main:dvc.lock", "main:"):
        with pytest.raises(InputError, match=r"is not one branch.*The branches are: main\."):
            compare_revisions(study, "main", name)
    with pytest.raises(InputError, match="not a study"):
        compare_revisions(tmp_path, "main")
    (study / "dvc.lock").unlink()
    with pytest.raises(InputError, match="'workspace' has no saved results"):
        compare_revisions(study, "main")


def test_users_text_stays_text(study):
    branch, value = "a|b`<i>@all", "[red]x[/] | <b>`y`</b> \\| ![](z) @all\n# \x1b[2J"
    models = {"clinical": ["clinical"], "both": ["clinical", "ws_s1"]}
    save(study, branch, {"inputs.source": value, "stage_two.models": models})
    table, markdown, _ = every_view(compare_revisions(study, "main", branch))
    assert branch in table and "[red]x[/]" in table and "\x1b" not in table
    assert "only B has them: both." in table
    blocks = MarkdownIt("commonmark").enable("table").parse(markdown)
    spans = [span for block in blocks for span in block.children or []]
    assert {span.type for span in spans} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert not any("@" in span.content for span in spans if span.type == "text")
    assert json.dumps(value) in [span.content for span in spans]


def test_experiments_from_the_workspace_a_temporary_copy_and_the_queue(study, run):
    change = ("--set-param", "stage_two.models.clinical=[clinical,patterns]")
    run(study, "dvc", "exp", "run", "--queue", "--name", "queued", *change)
    with pytest.raises(InputError, match="finished experiment"):
        compare_revisions(study, "main", "queued")
    run(study, "dvc", "exp", "run", "--run-all")
    run(study, "dvc", "exp", "run", "--temp", "--name", "aside", *change)
    assert set(verdicts(compare_revisions(study, "main")).values()) == {"identical"}
    run(study, "dvc", "exp", "run", "--name", "here", *change)
    for name in ("queued", "aside", "here", "workspace"):
        found = compare_revisions(study, "main", name)
        assert [row.verdict for row in found.rows] == ["better", *["identical"] * 6]
        assert found.parameters == [
            Change("stage_two.models.clinical", ["clinical"], ["clinical", "patterns"])
        ]
