"""Edits to a toy study's files, and whether the work store then computes again."""

import shutil
import subprocess
import sys
from textwrap import dedent, indent

import pytest

from lungtmb.pipeline.sources import CODE_ROOT
from tests.dask_cluster import dask_cluster

STAGE = """
from functools import cache, partial
from lungtmb.pipeline.store import cached
{code}
if __name__ == "__main__":
    print((cached("{name}", "key", compute) / "result").read_text())
"""
APPLY = """
def apply(function, folder):
    (folder / "result").write_text(str(function()))
"""


def valued(code, expression="value()"):
    return f"{dedent(code)}\ndef compute(to): (to / 'result').write_text(str({expression}))"


# Each is a stage's code and other files. `«old|new»` marks the edit, which makes the result 2.
# `HERE` is the name of a package that belongs to the case.
MUST_COMPUTE = {
    "the_stage_itself": [valued("", "«1|2»")],
    "constant": [valued("A = «1|2»\nB = A", "B")],
    "default_argument": [valued("def value(a=«1|2»): return a")],
    "decorator": [valued("def fixed(f): return lambda: «1|2»\n@fixed\ndef value(): return 0")],
    "base_class": [valued("class A:\n  n = «1|2»\nclass B(A): ...", "B.n")],
    "method": [valued("class A:\n  def n(self): return «1|2»", "A().n()")],
    "settings_class": [
        valued("from lungtmb.settings import Settings\nclass A(Settings): n: int = «1|2»", "A().n")
    ],
    "changed_on_import": [valued("A = {}\nA.update(n=«1|2»)", "A['n']")],
    "global_statement": [
        valued("A = 0\ndef up():\n  global A\n  A = «1|2»\nif __name__ == '__main__': up()", "A")
    ],
    "set_as_a_script": [valued("if __name__ == '__main__': A = «1|2»", "A")],
    "registered_by_a_decorator": [
        valued("ALL = []\n@ALL.append\ndef value(): return «1|2»", "ALL[0]()")
    ],
    "found_in_globals": [valued("def n(): return «1|2»", "globals()['n']()")],
    "other_library_function": [valued("from math import «floor|ceil» as whole", "whole(1.5)")],
    "caught_message": [
        valued("""
        def fail(): raise ValueError("«1|2»")
        def value():
            try: fail()
            except ValueError as error: return error
        """)
    ],
    "helper_module": [valued("from HERE.a import value"), {"a.py": "def value(): return «1|2»"}],
    "module_attribute": [valued("import HERE.a", "HERE.a.N"), {"a.py": "N = «1|2»"}],
    "star_import": [valued("from HERE.a import *", "N"), {"a.py": "N = «1|2»"}],
    "relative_reexport": [
        valued("from HERE import N", "N"),
        {"__init__.py": "from .a import N", "a.py": "N = «1|2»"},
    ],
    "searched_package": [
        valued("import HERE", "getattr(HERE, 'N')"),
        {"__init__.py": "from .a import N", "a.py": "N = «1|2»"},
    ],
    "import_in_a_function": [
        valued("def value():\n  from HERE.a import N\n  return N"),
        {"a.py": "N = «1|2»"},
    ],
    "other_import_in_a_function": [
        valued("""
        def value(): from HERE.«a|b» import N; return N
        def first(): from HERE.a import N
        def second(): from HERE.b import N
        """),
        {"a.py": "N = 1", "b.py": "N = 2"},
    ],
    "swapped_namesakes": [
        valued("from HERE import a, b", "[a.n(), b.n()][0]"),
        {"a.py": "N = «1|2»\ndef n(): return N", "b.py": "N = «2|1»\ndef n(): return N"},
    ],
    "template": [
        valued("from HERE.a import PAGES", "(PAGES / 'page').read_text()"),
        {"a.py": "import pathlib\nPAGES = pathlib.Path(__file__).parent / 'p'", "p/page": "«1|2»"},
    ],
    "file_beside_the_code": [
        valued("from HERE.a import value"),
        {
            "a.py": "import pathlib\nAT = pathlib.Path(__file__).parent\n"
            "def value(): return (AT / 'n.txt').read_text()",
            "n.txt": "«1|2»",
        },
    ],
    "function_in_a_partial": [f"{APPLY}def n(): return «1|2»\ncompute = partial(apply, n)"],
    "number_in_a_partial": [f"{APPLY}compute = partial(apply, partial(int, «1|2»))"],
    "library_function_in_a_partial": [f"{APPLY}compute = partial(apply, partial(«min|max», 1, 2))"],
    "function_in_a_closure": [
        f"{APPLY}def of(f): return lambda to: apply(f, to)\ndef n(): return «1|2»\ncompute = of(n)"
    ],
    "number_in_a_held_closure": [
        f"{APPLY}def of(n): return lambda: n\ncompute = partial(apply, of(«1|2»))"
    ],
    "object_in_a_list": [
        f"{APPLY}class A:\n  def n(self): return «1|2»\n"
        "def of(all): return lambda to: apply(all[0].n, to)\ncompute = of([A()])"
    ],
    "function_in_an_object": [
        f"{APPLY}class A:\n  def __call__(self, to): apply(self.f, to)\n"
        "def n(): return «1|2»\ncompute = A()\ncompute.f = n"
    ],
    "other_method": [
        f"{APPLY}class A:\n  def a(self, to): apply(lambda: 1, to)\n"
        "  def b(self, to): apply(lambda: 2, to)\ncompute = A().«a|b»"
    ],
    "wrapped_by_a_library": [f"{APPLY}@cache\ndef compute(to): apply(lambda: «1|2», to)"],
}
# The result stays 1.
MUST_NOT_COMPUTE = {
    "comment": [valued("def value():\n  «|# Why.»\n  return 1«|  # One.»")],
    "docstring": [valued("class A:\n  «|'''An A.'''»\n  n = 1\n  «|'''Its n.'''»", "A.n")],
    "layout": [valued("«|\n\n»def value(): return «int('1')|int(\n  u\"1\",\n)»")],
    "type_hint": [valued("def value(n«|: int» = 1)«| -> int»: return n")],
    "message": [valued("def value(n=1):\n  if not n: raise ValueError('«a|b»')\n  return n")],
    "unrelated_function": [valued("def value(): return 1\ndef score(): return «1|2»")],
    "unrelated_import": [valued("«|import json»", "1")],
    "moved_function": [
        valued("from HERE.«a|b» import value"),
        {"a.py": "«def value(): return 1|»", "b.py": "«|def value(): return 1»"},
    ],
    "comment_in_a_searched_package": [
        valued("import HERE.a", "getattr(HERE, 'a').N"),
        {"a.py": "N = 1«|  # One.»"},
    ],
    "variable_named_like_a_module": [
        valued("from HERE import a\ndef value(a='1'): return a.strip()«|  # One.»"),
        {"a.py": ""},
    ],
}
CASES = MUST_COMPUTE | MUST_NOT_COMPUTE
# One process for all the cases, each of which runs as `__main__`.
RUN_ALL = """
import runpy, sys, traceback
for name in sys.argv[1:]:
    try:
        runpy.run_module(f"stages.{name}", run_name="__main__", alter_sys=True)
    except Exception:
        print(repr(traceback.format_exc()))
"""


def version(text, edited):
    first, *others = text.split("«")
    for each in others:
        choices, rest = each.split("»")
        first += choices.split("|")[edited] + rest
    return first


def copy_plumbing(study, *packages):
    for name in ("pipeline", *packages):
        shutil.copytree(CODE_ROOT / "lungtmb" / name, study / "lungtmb" / name)
    for name in ("__init__.py", "errors.py", "settings.py"):
        shutil.copy(CODE_ROOT / "lungtmb" / name, study / "lungtmb")
    (study / "stages").mkdir()
    (study / "stages/__init__.py").touch()


def replace(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def entries(study, kind):
    return sum(each.is_dir() for each in study.glob(f"local/work/{kind}/*"))


@pytest.fixture(scope="module")
def python(run):
    return lambda study, *arguments, **options: run(
        study, sys.executable, "-B", *arguments, **{"PYTHONPATH": str(study)} | options
    )


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, python):
    """For each case its result before and after the edit, and how many entries it has made."""
    study, results = tmp_path_factory.mktemp("study"), []
    copy_plumbing(study)
    for edited in (False, True):
        for name, (code, *more) in CASES.items():
            own = {f"of_{name}/{file}": text for each in more for file, text in each.items()}
            stage = {f"stages/{name}.py": STAGE.format(code=code, name=name)}
            for file, text in ({f"of_{name}/__init__.py": ""} | own | stage).items():
                (study / file).parent.mkdir(parents=True, exist_ok=True)
                (study / file).write_text(version(text, edited).replace("HERE", f"of_{name}"))
        results.append(python(study, "-c", RUN_ALL, *CASES).splitlines())
        # Every case also sees an edit to the plumbing.
        replace(
            study / "lungtmb/pipeline/store.py", "    made_from =", "    str(key)\n    made_from ="
        )
    return {n: (*both, entries(study, n)) for n, *both in zip(CASES, *results, strict=True)}


@pytest.mark.parametrize("case", MUST_COMPUTE)
def test_an_edit_that_alters_the_result_gives_the_new_one(outcomes, case):
    assert outcomes[case] == ("1", "2", 2)


@pytest.mark.parametrize("case", MUST_NOT_COMPUTE)
def test_an_edit_that_cannot_alter_the_result_costs_nothing(outcomes, case):
    assert outcomes[case] == ("1", "1", 1)


def test_a_lazily_exported_function_counts_and_its_neighbours_do_not(tmp_path, python):
    copy_plumbing(tmp_path, "stats")
    code = valued("from lungtmb.stats import holm", "holm([0.01, 0.04])")
    (tmp_path / "stages/toy.py").write_text(STAGE.format(code=code, name="toy"))
    source = tmp_path / "lungtmb/stats/significance.py"
    python(tmp_path, "-m", "stages.toy")
    source.write_text(source.read_text() + "\ndef auc_permutation_p(): return 0\n")
    python(tmp_path, "-m", "stages.toy")
    assert entries(tmp_path, "toy") == 1
    source.write_text(source.read_text() + "\ndef holm(values): return 'edited'\n")
    assert python(tmp_path, "-m", "stages.toy") == "edited\n"


@pytest.mark.parametrize("compute", ["lambda folder: None", "partial(map, lambda folder: None)"])
def test_code_without_a_file_is_refused(tmp_path, compute):
    program = STAGE.format(code=f"compute = {compute}", name="toy")
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "Move that code into a .py file" in done.stderr and not entries(tmp_path, "toy")


@pytest.mark.slow
def test_a_stage_that_gains_an_import_reruns_when_that_code_is_edited(tmp_path, run):
    copy_plumbing(tmp_path)
    (tmp_path / "params.yaml").write_text("inputs: {source: own}")
    (tmp_path / "dvc.yaml").write_text(
        "stages:\n  toy:\n    cmd: python -m stages.toy\n    params: [inputs.source]\n"
        "    deps: [stages/toy.py, lungtmb/errors.py, lungtmb/pipeline]\n    outs: [data/toy]\n"
    )
    (tmp_path / "stages/toy.py").write_text(
        "from helper import N\nfrom lungtmb.pipeline.stage import run_stage\n"
        "def toy(stage): (stage.folder / 'n').write_text(str(N))\nrun_stage(toy)"
    )
    (tmp_path / "helper.py").write_text("from lungtmb.number import N")
    run(tmp_path, "dvc", "init", "--no-scm", "--quiet", DVC_NO_ANALYTICS="1")
    run(tmp_path, "dvc", "config", "core.check_update", "false", DVC_NO_ANALYTICS="1")
    for file, number in [
        ("lungtmb/number.py", "1"),
        ("lungtmb/number.py", "22"),
        ("helper.py", "3"),
    ]:
        (tmp_path / file).write_text(f"N = {number}")
        run(tmp_path, "dvc", "repro", DVC_NO_ANALYTICS="1")
        assert (tmp_path / "data/toy/n").read_text() == number


@pytest.mark.slow
def test_a_dask_worker_gives_no_stale_result_and_shares_the_stages_keys(tmp_path, python):
    copy_plumbing(tmp_path)
    stage, helper = tmp_path / "stages/toy.py", tmp_path / "helper.py"
    helper.write_text("def hundreds(): return 100")
    work = f"""
    from functools import partial
    from helper import hundreds
    from lungtmb.pipeline.parallel import map_with_progress
    from lungtmb.pipeline.store import cached
    {indent(APPLY, "    ")}
    class Tens:
        n = 10
    def stored(tens, item):
        total = lambda: hundreds() + tens.n + 1
        return (cached("toy", item, partial(apply, total)) / "result").read_text()
    print(*map_with_progress(partial(stored, Tens()), [0], "Toy", distributed=True))
    """
    stage.write_text(dedent(work))
    with dask_cluster(tmp_path, tmp_path) as (address, _):

        def on_worker(**options):
            output = python(tmp_path, "-m", "stages.toy", LUNGTMB_SCHEDULER=address, **options)
            return output.splitlines()[-1]

        assert on_worker() == "111"
        replace(stage, "n + 1", "n + 2")
        assert on_worker() == "112"
        replace(stage, "n = 10", "n = 20")
        assert on_worker() == "122"
        assert python(tmp_path, "-m", "stages.toy").endswith("122\n")
        assert entries(tmp_path, "toy") == 3
        for file, old, new in [
            (helper, "100", "200"),
            (tmp_path / "lungtmb/errors.py", "Errors that", "Faults that"),
        ]:
            replace(file, old, new)
            assert "Start the workers afresh" in on_worker(fails=True)
            replace(file, new, old)
