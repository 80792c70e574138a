"""Runs Slurm's commands, each bounded by the clock. None needs slurmdbd."""

import os
import re
import subprocess
from typing import Dict, Iterable, List, Optional, Sequence

from mitigauge.errors import InputError
from mitigauge.node.slurm import replies
from mitigauge.node.slurm.replies import Job, Node

_CALL_SECONDS = 120
#: Keeps a list of names below Linux's limit on one argument.
NODES_A_CALL = 1000
#: Slurm's own words only. A site's job_submit plugin may say "try again" of a final refusal.
_SILENCE = re.compile(
    "Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted"
    "|Connection (refused|reset|timed out)|Communication connection failure"
    "|Transport endpoint is not connected|Unexpected missing socket|controller in standby mode"
    "|Protocol authentication error|Invalid authentication credential"
)
_SUBMIT_LIMIT = re.compile("MaxSubmit|GrpSubmit")
_JOB_FIELDS = ("JobID", "Name", "State", "ReqNodes", "EligibleTime", "WorkDir", "Comment", "Reason")
_SEPARATOR = "\x1f"


class SlurmError(InputError):
    """A command of Slurm failed."""


class SlurmRefused(SlurmError):
    """Slurm answered, and said no."""


class SlurmSilent(SlurmError):
    """slurmctld did not answer; it may again."""


class QueueFull(SlurmRefused):
    """This user has as many jobs in the queue as a limit allows."""


def environment() -> Dict[str, str]:
    # These would change a job's shape, or filter and reformat what is read here.
    theirs = ("SBATCH_", "SQUEUE_", "SINFO_", "SCANCEL_", "SRUN_", "SCONTROL_", "SLURM_")
    kept = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
    return {k: v for k, v in os.environ.items() if k in kept or not k.startswith(theirs)}


class Slurm:
    """This runs the commands. It skips lines of an unknown shape, such as a wrapper's banner."""

    def __init__(self, folder: Optional[str]):
        """Look for the commands in `folder`, or else on PATH."""
        self._folder = folder or ""

    def call(self, program: str, *arguments: str, cwd: str = "/") -> str:
        path = os.path.join(self._folder, program)
        try:
            done = subprocess.run(
                [word.encode("utf-8", "surrogateescape") for word in (path, *arguments)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                timeout=_CALL_SECONDS,
                cwd=cwd,
                env=dict(environment(), SLURM_TIME_FORMAT="%s"),
                start_new_session=True,
            )
        except FileNotFoundError:
            raise InputError(
                f"{path} was not found. Run this on a login node, or set slurm.bin in the site "
                "file to the folder of Slurm's commands."
            ) from None
        except subprocess.TimeoutExpired:
            raise SlurmSilent(f"{program} gave no answer in {_CALL_SECONDS} s.") from None
        if done.returncode:
            said = f"{program}: {(done.stderr or done.stdout).strip()}"
            if _SILENCE.search(said):
                raise SlurmSilent(said)
            raise QueueFull(said) if _SUBMIT_LIMIT.search(said) else SlurmRefused(said)
        return done.stdout

    def submit(self, *options: str, cwd: str = "/") -> str:
        """Run sbatch, and return the new job's id."""
        said = self.call("sbatch", "--parsable", *options, cwd=cwd)
        numbers: List[str] = re.findall(r"(?m)^(?:Submitted batch job )?(\d+)(?:;\S+)?\s*$", said)
        if not numbers:
            raise SlurmRefused(f"sbatch printed no job id, but: {said.strip()}")
        return numbers[-1]

    def jobs(self, *filters: str) -> Dict[str, Job]:
        """Return the jobs by id, with those that ended a short while ago."""
        layout = ",".join(f"{field}:0{_SEPARATOR}" for field in _JOB_FIELDS)
        listed = self.call("squeue", "--noheader", "--all", "--states=all", *filters, "-O", layout)
        rows = (line.split(_SEPARATOR)[:-1] for line in listed.split("\n"))
        return {
            row[0]: Job(row[0], row[1], row[2], row[3], replies.seconds(row[4]), *row[5:])
            for row in rows
            if len(row) == len(_JOB_FIELDS)
        }

    def own_jobs(self, *names: str) -> Dict[str, Job]:
        return self.jobs(f"--name={','.join(names)}", f"--user={os.getuid()}")

    def cancel(self, jobs: Iterable[str], *filters: str) -> None:
        jobs = list(jobs)
        if jobs:
            self.call("scancel", "--quiet", *filters, *jobs)

    def _shown(self, kind: str, *which: str) -> List[str]:
        lines = self.call("scontrol", "--oneliner", "--all", "show", kind, *which).split("\n")
        return [line for line in lines if line.startswith(f"{kind.capitalize()}Name=")]

    def show(self, kind: str) -> Dict[str, Dict[str, str]]:
        """Return every reservation or partition, by name."""
        rows = map(replies.fields, self._shown(kind))
        return {row[f"{kind.capitalize()}Name"]: row for row in rows}

    def config(self) -> Dict[str, str]:
        return dict(re.findall(r"(?m)^(\S+)\s+= (.*)$", self.call("scontrol", "show", "config")))

    def nodes(self, names: Sequence[str]) -> Dict[str, Node]:
        if not names:
            return {}
        # scontrol fetches every node for each call, so a long list is best not sent at all.
        which = [",".join(names)] if len(names) <= NODES_A_CALL else []
        found = {node.name: node for node in map(replies.node_of, self._shown("node", *which))}
        for name in names:
            if name not in found:
                raise SlurmRefused(f"Node {name} not found")
        return {name: found[name] for name in names}

    def all_nodes(self) -> List[Node]:
        return [replies.node_of(line) for line in self._shown("node")]

    def hostnames(self, nodelist: str) -> List[str]:
        if nodelist in ("", "(null)"):
            return []
        return re.findall(r"(?m)^[\w.-]+$", self.call("scontrol", "show", "hostnames", nodelist))


def setting(config: Dict[str, str], key: str) -> str:
    """Return a value of `Slurm.config`. Newer Slurm lists several of some, as Prolog[0] and on."""
    found = [value for name, value in config.items() if name.partition("[")[0] == key]
    return " ".join(value for value in found if value != "(null)")
