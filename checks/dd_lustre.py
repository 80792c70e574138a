import os
import re
import shutil
from pathlib import Path
from typing import Any, Dict, Iterator, Optional

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.scratch import file_system
from mitigauge.node.job.timed import expect_file
from mitigauge.node.job.workload import Run, Skipped, Task, WorkFailed
from mitigauge.settings.site import Site


@rfm.simple_test
class dd_lustre(Benchmark):
    """dd with bs=1 from /dev/zero to a new file on Lustre.

    The file must have its full size and the plain layout that was set. Nodes take turns, since
    they share the servers. On any other file system it is skipped.
    """

    suite = "paper"
    placement = "turns"

    bytes = variable(int)
    protocols = {
        "smoke": {"bytes": 2000, "runs": 2, "estimate_seconds": 0.1},
        "quick": {"bytes": 500_000, "estimate_seconds": 5},
        "paper": {"bytes": 10_000_000, "estimate_seconds": 100},
    }

    @staticmethod
    def inputs(site: Site, sizes: Dict[str, Any], folder: Path) -> Dict[str, Any]:
        if site.paths.lustre_scratch is None:
            raise Skipped("No Lustre is named: set lustre_scratch under [paths] in a site file.")
        return {
            "scratch": site.paths.lustre_scratch,
            "stripe_count": site.lustre.stripe_count,
            "stripe_size": site.lustre.stripe_size,
        }


# The rest runs on the nodes.

# A server's targets are "lustre" in /proc/mounts too. Only a client mount has this statfs type.
LUSTRE = 0x0BD00BD0


def runs(task: Task) -> Iterator[Run]:
    _require_lustre(task)
    lfs = task.require("lfs")
    # A plain layout on the folder overrides a progressive or data-on-MDT default.
    count, size = task.inputs["stripe_count"], task.inputs["stripe_size"]
    task.output([lfs, "setstripe", "-c", str(count), "-S", size, task.scratch])
    task.note(
        lfs_version=task.output([lfs, "--version"]).strip(),
        lustre_version=_client_version(task),
        # Without --lazy it would wait for a target that is offline.
        free_bytes=_free_bytes(task.output([lfs, "df", "--lazy", task.scratch])),
    )
    wanted, first = task.sizes["bytes"], None
    for number in range(task.total_runs):
        path = os.path.join(task.scratch, f"zeros-{number}")
        run = task.time(["dd", "if=/dev/zero", f"of={path}", "bs=1", f"count={wanted}"])
        expect_file("dd", path, wanted)
        layout = task.output([lfs, "getstripe", "-y", path])
        os.remove(path)
        stripes = {name: _field(layout, name) for name in ("stripe_count", "stripe_size")}
        if first is None:
            first = stripes
            task.identify(file_system="lustre", **stripes)
            task.note(layout=layout.strip())
        if stripes != first:
            raise WorkFailed(f"The layout changed between runs, from {first} to {stripes}.")
        if count > stripes["stripe_count"]:
            task.warn(f"Lustre gave {stripes['stripe_count']} of the {count} stripes asked for.")
        yield dict(run, first_ost=_field(layout, "stripe_offset"))


def _require_lustre(task: Task) -> None:
    magic = int(task.output(["stat", "-f", "-c", "%t", task.scratch]), 16)
    if magic != LUSTRE:
        raise Skipped(
            f"{os.path.dirname(task.scratch)} on {task.node} is not a Lustre client mount: "
            f"it is {file_system(task.scratch)['type']}, with statfs type {magic:#x}."
        )


def _client_version(task: Task) -> Optional[str]:
    lctl = shutil.which("lctl") or shutil.which("lctl", path="/usr/sbin:/sbin")
    return task.output([lctl, "get_param", "-n", "version"]).strip() if lctl else None


def _free_bytes(listing: str) -> Optional[int]:
    found = re.search(r"^filesystem[_ ]summary:\s+\d+\s+\d+\s+(\d+)", listing, re.MULTILINE)
    return int(found.group(1)) * 1024 if found else None


def _field(layout: str, name: str) -> int:
    values = re.findall(rf"lmm_{name}:\s+(-?\d+)", layout)
    if len(values) != 1:
        raise WorkFailed(f"Expected the plain layout that was set, but lfs shows:\n{layout}")
    return int(values[0])
