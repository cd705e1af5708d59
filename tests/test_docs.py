"""The manual as it stands: its commands parse, those that can run here work, and links hold."""

import re
import shlex
import shutil
import signal
import subprocess
from itertools import dropwhile, groupby, takewhile
from pathlib import Path

import pandas as pd
import pytest
import typer
from dvc.cli import parse_args
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from lungtmb.cli.app import app
from lungtmb.pipeline.params import read_yaml
from tests.studies import commit, copy_of, git

CHECKOUT = Path(__file__).parents[1]
MANUAL = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
FILES = [*MANUAL, CHECKOUT / "CHANGELOG.md"]
PAGES = {path: MarkdownIt().enable("table").parse(path.read_text()) for path in FILES}
BLOCKS = [each.content for page in PAGES.values() for each in page if each.info == "sh"]
SUBCOMMANDS = typer.main.get_command(app).commands

BEFORE_A_PROGRAM = re.compile(r"\w+=.*|do|then|else")
# The others need a network, or rerun stages, as tests of their own do.
IN_A_STUDY = {
    "lungtmb": {"profile", "compare", "stale", "store"},
    "dvc": {"repro", "status", "metrics", "plots", "params"},
}
ANYWHERE = {"init", "cohort", "inspect", "predict"}
# These describe inputs that the smoke cohort lacks.
OTHER_INPUTS = re.compile(r"--(annotations|column|embeddings|feature|slides|table|unit)\b")
SOURCE_FILE = re.compile(r"(lungtmb|stages|tests|benchmarks|profiles)/[\w/]+\.(py|yaml)")
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx"}


def simple_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        for joins, command in groupby(words, lambda word: word in {"&&", "||", ";", "|", "&"}):
            command = dropwhile(BEFORE_A_PROGRAM.fullmatch, command)
            if not joins and (command := tuple(takewhile(lambda word: word != ">", command))):
                yield command


COMMANDS = sorted({command for block in BLOCKS for command in simple_commands(block)})


def commands_of(program):
    return [command for command in COMMANDS if command[0] == program]


def for_each(commands):
    return pytest.mark.parametrize("command", commands, ids=shlex.join)


def parsed(command):
    """The values that a `lungtmb` command would get."""
    return SUBCOMMANDS[command[1]].make_context(command[1], list(command[2:])).params


def test_every_block_is_valid_shell():
    subprocess.run(["bash", "-n"], input="\n".join(BLOCKS), text=True, check=True)


@for_each(commands_of("lungtmb"))
def test_lungtmb_takes_the_arguments(command):
    if "--help" not in command:
        parsed(command)


def test_dvc_takes_the_arguments_and_has_the_stages():
    stages = read_yaml(CHECKOUT / "dvc.yaml")["stages"]
    for command in commands_of("dvc"):
        given = parse_args(list(command[1:]))
        assert command[1] != "repro" or set(given.targets) <= set(stages), command


@for_each(commands_of("make"))
def test_make_has_the_targets(command, run):
    run(CHECKOUT, "make", "--dry-run", *command[1:])


@for_each([each for each in commands_of("python") if each[1].startswith("benchmarks/")])
def test_the_benchmark_exists_and_has_the_options(command):
    source = (CHECKOUT / command[1]).read_text()
    for option in re.findall(r" (--[\w-]+)", shlex.join(command)):
        assert f'"{option}"' in source


def anchors(page):
    """As GitHub names headings."""
    titles = [page[at + 1].content for at, each in enumerate(page) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_to_a_file_and_its_heading(path):
    inline = [each for token in PAGES[path] for each in token.children or []]
    for link in filter(None, (each.attrGet("href") or each.attrGet("src") for each in inline)):
        if ":" not in link:
            file, _, anchor = link.partition("#")
            target = (path.parent / file).resolve() if file else path
            assert target.exists(), link
            assert not anchor or anchor in anchors(PAGES[target]), link


@pytest.mark.parametrize("path", MANUAL, ids=lambda path: path.name)
def test_the_source_files_that_a_page_names_exist(path):
    inline = [each for token in PAGES[path] for each in token.children or []]
    for name in (each.content for each in inline if each.type == "code_inline"):
        if SOURCE_FILE.fullmatch(name):
            assert (CHECKOUT / name).exists(), name


def files_read(command):
    values = parsed(command)
    given = values.get("slide") or values.get("tables") or []
    return [Path(each) for each in ([given] if isinstance(given, str | Path) else given)]


def needs_only_files(command):
    return (
        command[1] in ANYWHERE
        and not {"--upgrade", "--help"} & set(command)
        and not OTHER_INPUTS.search(shlex.join(command))
        and all(path.suffix in {".svs", *TABLE_SUFFIXES} for path in files_read(command))
        and not any(word.startswith("/") for word in command)
    )


def needs_a_study(command):
    reruns = {"--force", "-f"} & set(command)
    return not reruns and any(word in IN_A_STUDY.get(command[0], ()) for word in command[1:2])


@pytest.fixture
def lungtmb(monkeypatch):
    """In this process, which has TensorFlow loaded."""

    def lungtmb(folder, arguments):
        monkeypatch.chdir(folder)
        monkeypatch.setenv("DVC_ROOT", str(folder))
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        words = [word.replace("~", str(folder)) for word in arguments]
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output

    return lungtmb


def lay_out_inputs(command, smoke, folder):
    """Puts the smoke study's files under the names that the command gives."""
    slides = iter(sorted(smoke.glob("data/synthesize/slides/*.svs")))
    table, values = (
        pd.read_csv(smoke / "data/synthesize/clinical.csv", dtype="str"),
        parsed(command),
    )
    for path in (folder / name for name in files_read(command)):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".svs":
            shutil.copy(next(slides), path)
        elif path.suffix == ".xlsx":
            selected = dict(each.split("=") for each in values.get("where") or [])
            sheet, *_ = values.get("sheet") or ["Cases"]
            table.assign(**selected).to_excel(path, sheet_name=sheet, index=False)
        else:
            table.to_csv(path, sep="," if path.suffix == ".csv" else "\t", index=False)
    if model := values.get("model"):
        shutil.copytree(smoke / "data/model", folder / model)
    if cases := values.get("cases"):
        (folder / cases).write_text(f"case_id,slide\none,{next(slides)}\n")


@for_each(list(filter(needs_only_files, commands_of("lungtmb"))))
def test_a_command_on_files_works(command, smoke, lungtmb, tmp_path):
    lay_out_inputs(command, smoke, tmp_path)
    before = set(tmp_path.rglob("*"))
    lungtmb(tmp_path, command[1:])
    assert set(tmp_path.rglob("*")) > before or not parsed(command).get("output", True)


@pytest.fixture(scope="module")
def study(smoke, tmp_path_factory):
    study = copy_of(smoke, tmp_path_factory.mktemp("docs"))
    commit(study)
    git(study, "checkout", "--detach")
    return study


@for_each(list(filter(needs_a_study, COMMANDS)))
def test_a_command_in_a_study_works(command, study, run, lungtmb):
    git(study, "reset", "--hard")
    if {"compare", "diff"} & set(command):  # any word may be a revision
        for name in filter(re.compile(r"[a-z][\w-]*").fullmatch, command[2:]):
            git(study, "branch", "--force", name)
    if command[0] == "lungtmb":
        lungtmb(study, command[1:])
    else:
        run(study, *command)


def test_the_main_commands_are_among_those_run():
    run = [c for c in commands_of("lungtmb") if needs_only_files(c) or needs_a_study(c)]
    assert {command[1] for command in run} >= ANYWHERE | {"compare", "profile", "store"}
