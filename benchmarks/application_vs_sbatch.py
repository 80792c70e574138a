"""Sets LAMMPS under mitigauge beside the same job by plain sbatch, on a site's first nodes.

The two take turns in a random order, and each turn counts with its fastest run. The difference's
whole 95% interval must be within 1%, and the ranks must be bound alike. Exits 1 if not. It reboots
nothing.
"""

import argparse
import json
import math
import os
import random
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from mitigauge.jobs.options import access
from mitigauge.node import paired
from mitigauge.paths import DATA
from mitigauge.settings.applications import shipped
from mitigauge.settings.site import DERIVED, Site, load_site
from mitigauge.settings.values import expand_nodes, fold_nodes
from mitigauge.stats.spread import TAIL, critical

SHARE = 0.01
#: Each rank notes its number, node and CPUs, and then becomes LAMMPS.
NOTE = (
    "echo ${OMPI_COMM_WORLD_RANK:-$SLURM_PROCID} $(uname -n) "
    '$(grep Cpus_allowed_list /proc/self/status) >> "$0"; exec "$@"'
)


def lammps(given: argparse.Namespace, notes: Path) -> list[str]:
    values = vars(given) | {
        "ranks": given.nodes * given.ranks_per_node,
        "shipped": DATA / "checks/src/application/inputs",
    }
    return [
        "sh",
        "-c",
        NOTE,
        str(notes),
        *(w.format(**values) for w in shipped()["lammps"].command),
    ]


def by_mitigauge(site: Site, given: argparse.Namespace, folder: Path) -> list[float]:
    table = {"like": "lammps", "command": lammps(given, folder / "mitigauge"), "runs": given.runs}
    table |= {"nodes": given.nodes, "ranks_per_node": given.ranks_per_node}
    changes = {"application": {"lammps": table}, "sizes": {"lammps": {"warmups": 0}}}
    (folder / DERIVED).write_text(json.dumps(site.model_dump(exclude_unset=True) | changes))
    output = Path(tempfile.mkdtemp(dir=folder))
    command = [sys.executable, "-m", "mitigauge", "run", f"--site={folder / DERIVED}"]
    command += ["--configuration=as_booted", "--benchmark=lammps", f"--output={output}"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    (record,) = output.glob("records/*.json")
    return [run["seconds"] for run in json.loads(record.read_text())["measurements"][0]["runs"]]


def by_sbatch(site: Site, given: argparse.Namespace, folder: Path) -> list[float]:
    launcher = ["mpirun", "--allow-run-as-root", "--map-by", "core", "--bind-to", "core"]
    if site.mpi.launcher == "srun":
        launcher = [
            "srun",
            "--cpu-bind=cores",
            *[f"--mpi={site.mpi.flavour}"] * bool(site.mpi.flavour),
        ]
    line = shlex.join([*launcher, *site.mpi.options, *lammps(given, folder / "sbatch")])
    loads = [f"module load {name}" for name in site.modules_of("lammps")]
    script = ["#!/bin/bash", *loads, "export OMP_NUM_THREADS=1", *[line] * given.runs]
    shape = [f"--nodelist={site.slurm.nodes}", f"--nodes={given.nodes}", "--exclusive"]
    shape += [f"--ntasks-per-node={given.ranks_per_node}", f"--output={folder / 'plain.out'}"]
    command = [os.path.join(site.slurm.bin or "", "sbatch"), "--wait", "--quiet", *shape]
    subprocess.run([*command, *access(site, None)], input="\n".join(script), text=True, cwd=folder)
    said = (folder / "plain.out").read_text()
    rates = re.findall(shipped()["lammps"].metric["timesteps"].pattern, said)
    if len(rates) != given.runs:
        sys.exit(said)
    return [1 / float(rate) for rate in rates]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--site", required=True)
    parser.add_argument("--nodes", type=int, default=2)
    parser.add_argument("--ranks-per-node", type=int, default=1)
    parser.add_argument("--atoms-per-rank", type=int, default=4000)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--runs", type=int, default=3, help="in each turn")
    given = parser.parse_args()
    site = load_site(given.site)
    nodes = fold_nodes(expand_nodes(site.slurm.nodes or "")[: given.nodes])
    site = site.model_copy(update={"slurm": site.slurm.model_copy(update={"nodes": nodes})})
    with tempfile.TemporaryDirectory(dir=site.paths.work or Path.cwd()) as name:
        folder = Path(name)
        print(f"The time of one step, on {nodes} by {site.mpi.launcher}, in {given.turns} turns")
        differences = []
        for _ in range(given.turns):
            ways = random.sample([by_mitigauge, by_sbatch], 2)
            seconds = {way: min(way(site, given, folder)) for way in ways}
            differences.append(math.log(seconds[by_mitigauge] / seconds[by_sbatch]))
            print(f"  {differences[-1]:+.2%}", flush=True)
        bound = [set((folder / way).read_text().splitlines()) for way in ("mitigauge", "sbatch")]
    found = paired.estimate(differences)
    reach = float(critical(found.dof, TAIL)) * math.sqrt(found.variance)
    agree = abs(found.effect) + reach <= SHARE
    print(
        f"  mitigauge against sbatch: {found.effect:+.2%} ({found.effect - reach:+.2%} to "
        f"{found.effect + reach:+.2%}), {'within' if agree else 'NOT surely within'} {SHARE:.0%}"
    )
    print(f"  The ranks are {'' if bound[0] == bound[1] else 'NOT '}bound alike.")
    for way, lines in zip(("mitigauge", "sbatch"), bound, strict=True):
        print(f"  {way:10} {'; '.join(sorted(lines))}")
    return 0 if agree and bound[0] == bound[1] else 1


if __name__ == "__main__":
    sys.exit(main())
