"""Starts ReFrame with a site's settings, finds its cases, and names the benchmark of each."""

import inspect
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import reframe as rfm
from reframe.core.runtime import loadenv, runtime, valid_sysenv_comb

from mitigauge.campaign.checks import Check
from mitigauge.errors import InputError
from mitigauge.harness import internals, system
from mitigauge.paths import DATA
from mitigauge.settings.site import Site

PROGRAMS = DATA / "checks/src/launch"


@dataclass
class Suite:
    """What a site's files hold."""

    #: ReFrame's case for each benchmark.
    cases: dict[str, Any] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)
    #: The files whose checks derive from Benchmark, and so are run like the shipped ones.
    own_files: list[Path] = field(default_factory=list)
    #: By file, why something in it is not measured.
    left_out: list[tuple[Path, str]] = field(default_factory=list)


def start_reframe(site: Site, nodes: Sequence[str]) -> None:
    """Start ReFrame's runtime on the one partition that the site file names.

    The partition describes `nodes`, unless the settings have processor data of their own.
    """
    try:
        config = _selected(site)
        _adapt(config, site, nodes)
        internals.start_runtime(config)
        _load_usual_modules()
    except InputError:
        raise
    except Exception as error:  # The settings are a program of the site's.
        raise InputError(
            f"ReFrame cannot use {site.reframe.settings or 'its built-in settings'}: {error}\n"
            "  Fix that, or settings and system under [reframe] in the site file."
        ) from None


def stage_under(folder: Path) -> None:
    """Put the stage folders of the cases that are set up from now on in a folder."""
    runtime().site_config.add_sticky_option("systems/stagedir", str(folder))
    runtime().site_config.add_sticky_option("systems/outputdir", str(folder / "output"))


def _selected(site: Site) -> Any:
    config = internals.read_settings(site.reframe.settings)
    config.select_subconfig(site.reframe.system)
    own = config["systems"][0]
    first, *others = names = [f"{own['name']}:{each['name']}" for each in own["partitions"]]
    if others:
        raise InputError(
            f"{site.reframe.settings} has several partitions. Under [reframe] in the site file, "
            f"set system to the one that has the nodes to measure: {', '.join(names)}."
        )
    config.select_subconfig(first)
    return config


def _adapt(config: Any, site: Site, nodes: Sequence[str]) -> None:
    own = config["systems"][0]
    (partition,) = own["partitions"]
    config.add_sticky_option("general/clean_stagedir", True)
    if not site.reframe.settings:
        own["modules_system"] = system.MODULE_SYSTEMS[site.modules.system]
        partition |= {"launcher": system.LAUNCHER, "resources": [system.GPUS]}
        config["environments"][0] |= system.COMPILERS
        # Compute nodes may have modules that the login node lacks.
        config.add_sticky_option("general/resolve_module_conflicts", False)
    if site.is_local:
        partition["scheduler"] = "local"
        if partition["launcher"].startswith("srun"):
            partition["launcher"] = system.LAUNCHER
    elif partition["scheduler"] not in ("slurm", "squeue"):
        partition |= {"scheduler": "slurm", "access": []}
    # Jobs inherit the system's other variables, but these are kept from sbatch.
    slurms = [each for each in own.get("env_vars", []) if each[0].startswith(("SLURM", "SRUN"))]
    partition["env_vars"] = slurms + partition.get("env_vars", [])
    if not partition.get("processor"):
        prefix = os.path.expandvars(config.get("general/0/topology_prefix"))
        saved = Path(prefix, f"{own['name']}-{partition['name']}", "processor.json")
        is_saved = bool(site.reframe.settings) and saved.exists()
        partition["processor"] = (
            json.loads(saved.read_bytes()) if is_saved else system.processor(site, nodes)
        )


def _load_usual_modules() -> None:
    """Load and unload modules as the reframe command does before it loads a check."""
    now = runtime()
    if file := now.get_option("general/0/module_map_file"):
        now.modules_system.load_mapping_from_file(file)
    for mapping in now.get_option("general/0/module_mappings"):
        now.modules_system.load_mapping(mapping)
    if now.get_option("general/0/purge_environment"):
        now.modules_system.unload_all()
    for module in now.get_option("general/0/unload_modules"):
        now.modules_system.unload_module(**module)
    loadenv(now.system.preload_environ)
    for module in now.get_option("general/0/user_modules"):
        now.modules_system.load_module(**module, force=True)


def benchmark_name(test: Any, environment: str = "") -> str:
    """Return the case's name in ReFrame as one word, with its environment if it has several."""
    valid = valid_sysenv_comb(["*"], test.valid_prog_environs) if environment else {}
    suffix = f"+{environment}" if any(len(each) > 1 for each in valid.values()) else ""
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
    """Load the checks in files and folders. `start_reframe` must have been called."""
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
        which = f", in {count} of its variants," if name in suite.checks else ""
        suite.left_out.append((file, f"{name}{which} {why}"))
    return suite


def _files(path: Path) -> list[Path]:
    """Return the Python files under a path, but for those in src, which checks build and run."""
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
