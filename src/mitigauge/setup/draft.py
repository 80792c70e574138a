"""Puts the site file together, and refuses one that could not run as it is."""

import json
import os
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from mitigauge.campaign.admission import why_unfit
from mitigauge.errors import InputError
from mitigauge.images import microcode
from mitigauge.jobs.states import Readings, read_states
from mitigauge.jobs.watch import Observer
from mitigauge.jobs.workspace import passing_workspace
from mitigauge.node.boot.ucode import zenbleed_note
from mitigauge.node.slurm.client import Slurm, SlurmRefused
from mitigauge.settings import consistency
from mitigauge.settings.configurations import resolve
from mitigauge.settings.schema import PathsTable
from mitigauge.settings.site import Site
from mitigauge.settings.tables import salvage
from mitigauge.settings.values import fold_nodes
from mitigauge.setup import configurations, login, updates
from mitigauge.setup.options import InitOptions

#: Busy nodes should be reported, not waited for.
_QUEUE_MINUTES = 5
_IMAGE_ON_NODES = "/boot/mitigauge-microcode.img"
_FIND_PYTHON = Path(__file__).with_name("find-python.sh")
#: Nodes that found different Pythons may still have one of these in common.
_PYTHONS = ("/usr/bin/python3", "/usr/libexec/platform-python", "/usr/local/bin/python3")
_NETCATS = ("nc", "nc.openbsd", "nc.traditional", "netcat", "ncat")
_COMPILER = (os.environ.get("CC", "").split() or ["cc"])[0]
#: To look for on the nodes.
PROGRAMS = (*_NETCATS, "octave-cli", "mpirun", "make", _COMPILER, "mpicc", "mkoctfile")
#: Between them they show what microcode and kernels change, and they need only a C compiler.
_COMPILED = ("syscall", "context_switch", "page_fault", "indirect_branch", "gather", "cpu")


@dataclass(frozen=True)
class Draft:
    path: Path
    text: str
    site: Site
    #: For the early-load image, which belongs at `image_beside(path)`.
    sources: list[microcode.Source]
    #: What was found, for the person who asked.
    notes: list[str]


def image_beside(path: Path) -> Path:
    return path.absolute().with_name(f"{path.stem}-microcode.img")


def draft_site(options: InitOptions, output: str | None, observer: Observer) -> Draft:
    """Return a site file without writing it. Bad options are refused before any job runs."""
    _require_one_question(options)
    sources = [s for file in microcode.files_in(options.microcode) for s in microcode.read(file)]
    own = configurations.of_arguments(options)
    _, images, initrds = configurations.kernel_files(options)
    slurm = Slurm(None)
    config = slurm.config()
    name = login.cluster_name(config)
    path = Path(output or f"site/{name}.toml")
    for each in [path, image_beside(path)] if sources else [path]:
        if output != "-" and each.exists():
            raise InputError(f"{each} exists, and is left as it is. Give another --output.")
    place, boot = login.place(slurm, options), login.boot_table(config, options)
    access = {
        "partition": place.partition,
        "nodes": fold_nodes(place.nodes),
        "account": options.account,
        "qos": options.qos,
        "reservation": place.reservation,
    }
    seen = Readings()
    if options.is_guided:
        observer.stage(f"Reading the CPU and kernel of {access['nodes']} with a short job")
        seen = _look(access, place.nodes, [*PROGRAMS, *_PYTHONS, *images, *initrds])
    python = common_python(seen)
    rows = updates.revisions(sources, seen) if sources else {}
    production = configurations.production_arguments(seen, list(own.values()))
    own = configurations.of_kernel(options, seen, boot.get("adaptor") == "warewulf") | own
    names = [*configurations.shipped(options), *own]
    chosen, left_out = choose_benchmarks(seen, options.paper)
    image = str(image_beside(path)) if boot["method"] == "remote" else _IMAGE_ON_NODES
    text = _render(
        **access,
        name=name,
        members=fold_nodes(place.members),
        dedicated=options.dedicated,
        needs_account="associations" in config.get("AccountingStorageEnforce", ""),
        flavour=config.get("MpiDefault", "").replace("(null)", "").replace("none", ""),
        modules=login.modules_system(),
        lustre=login.lustre(),
        local=config.get("TmpFS", "/tmp"),
        python=python,
        configurations=names,
        benchmarks=chosen,
        left_out=left_out,
        boot=boot,
        boot_minutes=login.boot_minutes(config),
        production=production,
        locked=configurations.locked(seen) if options.paper else [],
        image=image if rows else None,
        rows=list(rows),
        own=own,
    )
    site = _checked(tomllib.loads(text))
    _require_bootable(site, seen)
    notes = [
        f"{fold_nodes(n)}: CPU {r.cpu}, microcode {r.old} to {r.new}." for r, n in rows.items()
    ]
    for row in rows:
        if hidden := zenbleed_note(row.cpu, int(row.old, 16)):
            notes.append(f"Note that {hidden}.")
    if python not in (None, PathsTable().python):
        notes.append(f"The nodes' Python is {python}.")
    if production:
        notes.append(f"Production boots with {' '.join(production)}.")
    if options.kernel:
        notes.append("Keep the running kernel as the nodes' default.")
    if options.paper and not rows:
        notes.append("The paper's two configurations with new microcode need --microcode FILE.")
    elif options.paper:
        notes.append("If Linux loads microcode in production, set old to the BIOS's own revision.")
    return Draft(path, text, site, updates.needed(sources, list(rows)), notes + left_out)


def _require_one_question(options: InitOptions) -> None:
    others = options.kernel or options.arguments
    if options.flash and (others or options.microcode or options.paper):
        raise InputError("--flash compares production with itself. Give it alone.")
    if options.paper and others:
        raise InputError("--paper goes only with --microcode. Write a second site file.")
    if options.initrd and not options.kernel:
        raise InputError("--initrd belongs to a kernel. Name that with --kernel.")


def _look(access: dict[str, str | None], nodes: list[str], names: list[str]) -> Readings:
    site = _checked({"slurm": access, "limits": {"queue_minutes": _QUEUE_MINUTES}})
    with passing_workspace(site) as (queue, space):
        # No site file names the nodes' Python yet, so the job finds one itself.
        space.python[:1] = ["/bin/sh", "-c", _FIND_PYTHON.read_text(), "find-python"]
        try:
            seen = read_states(queue, space, nodes, None, look_for=names)
        except SlurmRefused as error:
            seen = Readings(silent=dict.fromkeys(nodes, f"{str(error).splitlines()[-1]}."))
    if seen.silent:
        node, why = next(iter(seen.silent.items()))
        raise InputError(
            f"{fold_nodes(seen.silent)} could not be read. {node}: {why}\n  Run this in a folder "
            "that the nodes can write. Choose idle nodes with --nodes, and give any --account, "
            "--qos or --reservation that a job needs."
        )
    return seen


def common_python(seen: Readings) -> str | None:
    """Return a Python that every node has, or None if no node was read."""
    found: dict[str, list[str]] = {}
    for node, facts in sorted(seen.facts.items()):
        found.setdefault(facts["python"], []).append(node)
    for python in found:
        if all(python in (facts["python"], *facts["has"]) for facts in seen.facts.values()):
            return python
    if found:
        listed = "".join(f"\n  {fold_nodes(nodes)}: {python}" for python, nodes in found.items())
        raise InputError(
            "The nodes have no Python in common. Install python3 on them all, or choose one kind "
            f"with --nodes.{listed}"
        )
    return None


def choose_benchmarks(seen: Readings, paper: bool) -> tuple[list[str], list[str]]:
    """Return the benchmarks that the cluster can run as it is, and why others are left out."""

    def on_nodes(*programs: str) -> bool:
        return all(set(programs).intersection(facts["has"]) for facts in seen.facts.values())

    def can_build(*tools: str) -> bool:
        """Say whether the nodes have the tools, or this machine has them and is of their kind."""
        kinds = {state["architecture"] for state in seen.states.values()}
        here = kinds <= {None, os.uname().machine} and all(map(shutil.which, tools))
        return here or (bool(seen.facts) and all(map(on_nodes, tools)))

    wanted: list[tuple[tuple[str, ...], bool, str]] = [(("dd_local",), True, "")]
    if paper:
        can_blur = can_build("make", "mpicc", "mkoctfile") and on_nodes("octave-cli")
        wanted += [
            (("netcat", "netcat_ubf"), on_nodes(*_NETCATS), "the nodes have no netcat"),
            (("blur",), can_blur and on_nodes("mpirun"), "it needs Octave and Open MPI"),
            # These skip themselves, with the reason.
            (("dd_lustre", "mnist"), True, ""),
        ]
    else:
        why = f"no machine of the nodes' kind has make and {_COMPILER}"
        wanted.append((_COMPILED, can_build("make", _COMPILER), why))
        if seen.facts:
            wanted.append((("netcat",), on_nodes(*_NETCATS), "the nodes have no netcat"))
    names = [name for group, can_run, _ in wanted if can_run for name in group]
    notes = [f"Left out {', '.join(group)}: {why}." for group, can, why in wanted if not can]
    return ["paper"] if paper and not notes else names, notes


def _render(**values: object) -> str:
    templates = Environment(
        loader=PackageLoader("mitigauge.setup", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    # A JSON string or list of strings is also one in TOML.
    templates.filters["toml"] = lambda value: json.dumps(value, ensure_ascii=False)
    return templates.get_template("site.toml.j2").render(values)


def _checked(values: dict[str, object]) -> Site:
    site, faults = salvage(Site, values)
    if site and not faults:
        faults = list(consistency.faults(site))
    if faults or not site:
        listed = "".join(f"\n  {'.'.join(map(str, place))}: {text}" for place, text in faults)
        raise InputError(f"The site file would have faults, so none was written:{listed}")
    return site


def _require_bootable(site: Site, seen: Readings) -> None:
    wanted = resolve(site, site.configurations)
    for node, state in sorted(seen.states.items()):
        if why := why_unfit(site, wanted, state):
            raise InputError(f"{node}: {why}")
    is_private = site.slurm.dedicated or site.slurm.reservation
    if not is_private and (weakened := [each.label for each in wanted if each.weakened]):
        raise InputError(
            f"{', '.join(weakened)} may leave {site.slurm.nodes} less protected than production.\n"
            "  If nobody else can use these nodes, give --dedicated. Or give --reservation."
        )
