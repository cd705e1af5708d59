"""`lungtmb stale` and `lungtmb review`, on repositories with a folder as DVC remote."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from lungtmb.comparison.staleness import stale_in_workspace
from lungtmb.errors import InputError
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.params import read_yaml
from lungtmb.review.review import LOG_FILE, review_branch
from lungtmb.study.profiles import read_profile, set_params
from tests.studies import commit, edit, git, stages_of

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]
WORKFLOW = CHECKOUT / ".github/workflows/pull-request.yml"
PER_CASE_TABLES = ("features", "calibrate", "cohort")


@pytest.fixture(scope="module")
def published(smoke, tmp_path_factory, run):
    """Its remote holds only the per-case tables, so that pulling anything else fails."""
    parent = tmp_path_factory.mktemp("published")
    study = shutil.copytree(smoke, parent / "study", ignore=shutil.ignore_patterns("local"))
    with (study / ".dvc/config").open("a") as config:
        config.write("    remote = store\n['remote \"store\"']\n    url = ../../remote\n")
    commit(study, "trunk")
    run(study, "dvc", "push", *(f"data/{stage}" for stage in PER_CASE_TABLES))
    return study


@pytest.fixture
def clone(published, tmp_path, run):
    run(tmp_path, "git", "clone", "--quiet", published, "clone")
    shutil.copytree(published.parent / "remote", tmp_path / "remote")
    return tmp_path / "clone"


def shorten_pipeline(study):
    """To the stages behind the TMB metrics, without their code: DVC's time follows its length."""
    for file in (study / "dvc.yaml", study / "dvc.lock"):
        content = read_yaml(file)
        names = [*stages_of(CHECKOUT, last="stage_two"), "evaluate_tmb"]
        content["stages"] = {name: content["stages"][name] for name in names}
        for stage in content["stages"].values():
            stage["deps"] = [dep for dep in stage["deps"] if "data/" in str(dep)]
        YAML().dump(content, file)


def stale_stages(study):
    return dict(line.split(": ", 1) for line in stale_in_workspace(study))


def stages_run(study):
    return re.findall(r"^[>$] python -m stages.(\w+)", (study / LOG_FILE).read_text(), re.M)


def assert_names_nobody(text, smoke):
    slides = read_frame(smoke / "data/cohort/slides.csv")
    assert not [name for name in {*slides.case_id, *slides.slide_id} if name in text]
    assert not re.search(r"(?<![\w<.])/\w+/\w", text), "an absolute path"


def files_of(study):
    """All but the log's folder and DVC's own scratch files."""
    paths = [path for path in study.rglob("*") if path.is_file()]
    return {
        p: p.read_bytes() for p in paths if not {"local", "tmp"} & {*p.relative_to(study).parts}
    }


def test_a_fresh_clone_without_data_is_not_stale(clone, run):
    assert not (clone / "data/features").exists()
    assert run(clone, "lungtmb", "stale") == "Nothing is stale.\n"


def test_each_kind_of_staleness_is_named_with_its_stage(clone, run):
    edit(clone / "stages/tiles.py", '"""', '"""Edited. ')
    set_params(clone, {"calibrate.shrinkage": 0.5})
    edit(clone / "metrics/concordance.json", '"value": 0.', '"value": 0.9')
    (clone / "metrics/plots/roc.csv").unlink()
    edit(clone / "dvc.yaml", "-m stages.titration", "-O -m stages.titration")
    edit(clone / "dvc.yaml", ", data/cohort/features.csv", ", data/cohort/cases.csv")
    lines = dict(re.findall(r"(\w+): (.*)", run(clone, "lungtmb", "stale", fails=True)))
    assert lines.pop("report").startswith("params.yaml has changed")
    assert lines == {
        "check": "params.yaml has changed",
        "tiles": "stages/tiles.py has changed",
        "calibrate": "parameter calibrate.shrinkage has changed",
        "evaluate_raters": "metrics/concordance.json is not what the stage wrote",
        "plots": "metrics/plots/roc.csv is missing",
        "titration": "its command has changed",
        "features": "data/cohort/cases.csv is new",
    }


def test_a_lock_from_half_a_run_is_stale(clone):
    lock = read_yaml(clone / "dvc.lock")
    lock["stages"]["features"]["outs"][0]["md5"] = "0" * 32 + ".dir"
    del lock["stages"]["plots"]
    YAML().dump(lock, clone / "dvc.lock")
    causes = stale_stages(clone)
    assert causes["stage_two"] == "data/features has changed since this stage ran"
    assert causes["plots"] == "dvc.lock has no record of it"
    assert "evaluate_histology" not in causes


def test_one_file_of_an_output_is_checked_where_the_cache_lists_it(smoke_copy):
    lock = read_yaml(smoke_copy / "dvc.lock")
    deps = {dep["path"]: dep for dep in lock["stages"]["train_weak"]["deps"]}
    deps["data/split/ws_train.csv"]["md5"] = "0" * 32
    YAML().dump(lock, smoke_copy / "dvc.lock")
    assert stale_stages(smoke_copy) == {
        "train_weak": "data/split/ws_train.csv has changed since this stage ran"
    }


def test_metrics_need_a_lock_but_a_new_study_needs_neither(clone):
    (clone / "dvc.lock").write_text("<<<<<<< ours\nstages: [\n")
    with pytest.raises(InputError, match=r"dvc\.lock"):
        stale_in_workspace(clone)
    (clone / "dvc.lock").unlink()
    assert "evaluate_tmb" in stale_stages(clone)
    shutil.rmtree(clone / "metrics")
    assert stale_in_workspace(clone) is None


def test_a_base_that_cannot_be_reviewed_against_is_refused(clone):
    for base, message in {
        "trunk": "adds no commit",
        "--all": "knows no",
        "a; b": "knows no",
    }.items():
        with pytest.raises(InputError, match=message):
            review_branch(clone, base)
    with pytest.raises(InputError, match="top folder"):
        review_branch(clone / "stages", "trunk")


def test_with_a_remote_stage_two_is_rerun_on_the_per_case_tables(clone, smoke, run):
    shorten_pipeline(clone)
    two_models = {"clinical": ["clinical"], "histology": ["patterns"]}
    set_params(clone, {"stage_two.models": two_models, "stage_two.select_features": False})
    commit(clone, "trunk")
    set_params(clone, {"stage_two.models.histology": ["clinical"], "train_weak.bag_tiles": 5})
    edit(clone / "lungtmb/comparison/views.py", "Identical throughout", "The branch finds alike")
    commit(clone, "$(change)")
    set_params(clone, {"statistics.seed": 12345})
    workspace = files_of(clone)
    printed = run(clone, "lungtmb", "review", "trunk", "-o", "../review.md", fails=True)
    text = (clone.parent / "review.md").read_text()

    assert "Failed" not in text, (clone / "local/review.log").read_text()
    assert "stage_two: parameter stage_two.models.histology has changed" in text
    assert "made before these parameters changed: `train_weak.bag_tiles`." in text
    assert "B has changes that were not run" in text
    assert "splits pass validation" in text
    assert "not committed were left out" in text
    assert "12345" not in text
    assert re.search(r"train_weak.bag_tiles +4 +5", text)
    # The model `histology` now has the inputs of `clinical`, and so must have its AUC.
    committed = read_json(clone / "metrics/tmb.json")["primary"]
    aucs = [committed[name]["development"]["auc"]["value"] for name in ("histology", "clinical")]
    row = re.search(r"summary/tmb.json +\S*histology\S* +(\S+) +(\S+)", text)
    assert [float(value) for value in row.groups()] == pytest.approx(aucs, abs=1e-3)
    unchanged = committed["histology"]["development"]["cases"]
    assert re.search(rf"development_cases.histology +{unchanged} +{unchanged} ", text)
    assert re.search(r"\|.*histology.*\|", text), "the paired comparison"
    assert "The branch finds alike: `Histology on calibration slides`" in text

    assert set(stages_run(clone)) == {"check", "stage_two", "evaluate_tmb", "validate", "split"}
    assert_names_nobody(text + printed, smoke)
    assert files_of(clone) == workspace


def test_a_failing_stage_is_named_and_its_error_stays_in_the_log(clone, smoke, run):
    shorten_pipeline(clone)
    (clone / "dvc.lock").rename(clone.parent / "dvc.lock")
    shutil.move(clone / "metrics", clone.parent)
    commit(clone, "first")  # as a study starts
    (clone.parent / "dvc.lock").rename(clone / "dvc.lock")
    shutil.move(clone.parent / "metrics", clone)
    fault = "    raise ValueError(features.resolve(), cases.case_id.tolist())\n"
    edit(clone / "stages/stage_two.py", "    if not cases.", fault + "    if not cases.")
    commit(clone, "change")
    printed = run(clone, "lungtmb", "review", "first", fails=True)

    assert "**Failed.** The stage `stage_two` failed." in printed
    assert "the base could not be rerun.** It has no committed results" in printed
    assert_names_nobody(printed, smoke)
    with pytest.raises(AssertionError):
        assert_names_nobody((clone / "local/review.log").read_text(), smoke)
    assert run(clone, "git", "status", "--porcelain") == ""


def test_a_bad_parameter_fails_before_the_profile_can_hide_it(clone):
    edit(clone / "params.yaml", "  slides: slides", "  slides: /mnt/ward/slides")
    commit(clone, "change")
    review = review_branch(clone, "trunk", use_remote=False)
    assert review.failures == ["The stage `check` failed"]
    assert "/mnt" not in review.markdown()


def test_a_fork_of_a_real_study_gets_a_synthetic_review(clone, smoke, tmp_path, run):
    """The workflow's own step, on GitHub's shallow merge commit. Tables alone keep it quick."""
    real = {"source": "ward", "tables": ["ward.csv"], "manifest": None, "features": {}}
    no_slides = dict.fromkeys(["slides", "slide_list", "annotations"])
    set_params(clone, {"inputs": real | no_slides, "thresholds.primary": 10})
    shorten_pipeline(clone)
    least = {"slide_um": 256, "annotated_cases": 0, "external_cases": 0}
    profile = read_profile(clone, "smoke") | {f"synthesize.{key}": least[key] for key in least}
    YAML().dump(profile, clone / "profiles/smoke.yaml")
    run(clone, "git", "rm", "-rf", "--quiet", "dvc.lock", "metrics")
    commit(clone, "trunk")
    set_params(clone, {"stage_two.inverse_penalties": [1e-4], "synthesize.cases": 5000})
    commit(clone, "change")
    git(clone, "checkout", "--quiet", "trunk")
    git(clone, "merge", "--quiet", "--no-ff", "--message", "Merge", "change")
    run(tmp_path, "git", "clone", "--quiet", "--depth=2", clone.as_uri(), "runner")
    (tmp_path / "runner/.venv").symlink_to(sys.prefix)

    steps = read_yaml(WORKFLOW)["jobs"]["review"]["steps"]
    step = next(step for step in steps if step.get("name") == "Review")
    variables = dict.fromkeys(step["env"], "") | {"RUNNER_TEMP": os.fspath(tmp_path)}
    printed = run(tmp_path / "runner", "bash", "-eo", "pipefail", "-c", step["run"], **variables)
    text = (tmp_path / "review.md").read_text()

    assert "SYNTHETIC DATA" in text.splitlines()[0]
    assert "do not show the change to `synthesize.cases`." in text
    assert re.search(r"summary/tmb.json +development_auc", text)
    ran = stages_run(tmp_path / "runner")
    assert (ran.count("split"), ran.count("stage_two")) == (1, 2)
    assert_names_nobody(text + printed, smoke)
