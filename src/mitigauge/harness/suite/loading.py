"""Finds a site's cases, and names the benchmark that each one is."""

import inspect
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import reframe as rfm
from reframe.core.runtime import runtime, valid_sysenv_comb

from mitigauge.campaign.checks import Check
from mitigauge.harness import internals
from mitigauge.paths import DATA
from mitigauge.settings.site import Site

PROGRAMS = DATA / "checks/src/launch"


@dataclass
class Suite:
    #: ReFrame's case for each benchmark.
    cases: dict[str, Any] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)
    #: The files whose checks derive from Benchmark, and so are run like the shipped ones.
    own_files: list[Path] = field(default_factory=list)
    #: By file, why something in it is not measured.
    left_out: list[tuple[Path, str]] = field(default_factory=list)


def benchmark_name(test: Any, environment: str = "") -> str:
    """As ReFrame displays the case, in one word. The environment shows where there are several."""
    valid = valid_sysenv_comb(["*"], test.valid_prog_environs) if environment else {}
    suffix = f"+{environment}" * any(len(each) > 1 for each in valid.values())
    return re.sub(r"[^\w%=+.-]", "_", test.display_name.replace(" %", "%") + suffix)


def as_check(test: Any, benchmark: str, file: Path | None = None) -> Check:
    kind = type(test)
    return Check(
        name=kind.__name__,
        suite="site",
        description=(test.descr or kind.__doc__ or "").strip().partition("\n")[0],
        placement="turns" if hasattr(test, "takes_turns") else "node",
        variants={benchmark: {}},
        file=file or Path(inspect.getfile(kind)),
        sources=str(PROGRAMS),
        program="launch_runs.py",
        is_ordinary=True,
    )


def load(site: Site, paths: Sequence[str]) -> Suite:
    """ReFrame's runtime must have been started."""
    suite, files = Suite(), dict[Any, Path]()
    loader = internals.loader(site.reframe.variables)
    for file in dict.fromkeys(file for path in paths for file in _files(Path(path))):
        files |= dict.fromkeys(_tests_in(suite, loader, file), file)
    with internals.warnings_kept() as said:
        cases = internals.cases_of(list(files))
    invalid = Counter[tuple[Path, str, str]]()
    for test, file in files.items():
        if test.is_fixture() or not set(site.reframe.tags) <= set(test.tags):
            continue
        own = cases.get(test.unique_name, [])
        if why := _why_not(test, bool(own), said):
            invalid[file, type(test).__name__, why] += 1
        for case in () if why else own:
            name = benchmark_name(test, case.environ.name)
            if name in suite.cases:  # Two values of a parameter can be displayed alike.
                name += f"%{test.variant_num}"
            suite.cases[name], check = case, as_check(test, name, file)
            suite.checks.setdefault(check.name, check).variants[name] = {}
    for (file, name, why), count in invalid.items():
        which = f", in {count} of its variants," * (name in suite.checks)
        suite.left_out.append((file, f"{name}{which} {why}"))
    return suite


def _files(path: Path) -> list[Path]:
    """A folder named src holds what checks build and run."""
    if not path.is_dir():
        return [path]
    found = {file: file.relative_to(path).parts for file in sorted(path.rglob("*.py"))}
    return [f for f, parts in found.items() if not any(p == "src" or p[0] == "." for p in parts)]


def _tests_in(suite: Suite, loader: Any, file: Path) -> list[Any]:
    try:
        with internals.warnings_kept() as said:
            if not (module := internals.import_checks(loader, file)):
                return []
            kinds = [kind for _, kind in inspect.getmembers(module, inspect.isclass)]
            if any(
                hasattr(kind, "offered") and kind.__module__ == module.__name__ for kind in kinds
            ):
                suite.own_files.append(file)
                return []
            tests = list(loader.load_from_module(module))
    except (Exception, SystemExit) as error:  # Anything can happen in a file of the user's.
        suite.left_out.append((file, f"it cannot be loaded: {type(error).__name__}: {error}"))
        return []
    skipped = (re.sub(r"\s*\(rerun with.*", "", each) for each in said if "skipping" in each)
    suite.left_out += [(file, each) for each in skipped]
    return tests


def _why_not(test: Any, has_cases: bool, said: list[str]) -> str | None:
    (partition,) = runtime().system.partitions
    valid = valid_sysenv_comb(test.valid_systems, test.valid_prog_environs)
    if isinstance(test, rfm.CompileOnlyRegressionTest):
        return "only compiles, so it has no run to time"
    if not valid:
        return f"is not valid on {partition.fullname}: see [reframe] in the site file"
    if not valid[partition]:
        wanted = ", ".join(test.valid_prog_environs)
        return f"needs an environment ({wanted}) that {partition.fullname} lacks: see [reframe]"
    if not has_cases:
        missing = next((each for each in said if test.unique_name in each), "")
        return f"depends on a check that is not there. {missing}".strip()
    return None
