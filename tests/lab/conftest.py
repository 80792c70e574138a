"""Labs for tests. Each has a folder of its own, and is taken down however the test ends."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import tomli_w

from mitigauge.lab.sitefile import merged

COMMAND = Path(sys.executable).with_name("mitigauge")
TOP = Path(__file__).resolve().parents[2]
BARE = [COMMAND.with_name("reframe"), "-C", TOP / "reframe_settings.py", "-c", TOP / "checks", "-r"]
DAEMONS = [sys.executable, Path(__file__).with_name("daemons") / "lab.py"]
QUICK_SITE = """
paths = { local_scratch = "/run/scratch" }
limits = { boot_minutes = 1, restore_minutes = 0.4, job_minutes = 5, queue_minutes = 2 }
"""
QUICK_SLURM = "SlurmdTimeout=20\nMinJobAge=3600\n"


#: More lines for slurm.conf, in a lab of daemons.
POWER_SAVING = """
SuspendProgram=$LAB/etc/suspend
ResumeProgram=$LAB/etc/resume
SuspendTime=20
SuspendTimeout=5
"""
#: It runs when slurmd starts, and then too seldom to matter.
HEALTH_CHECK = "HealthCheckProgram=$LAB/etc/health\nHealthCheckInterval=3600\n"


def remote_site(how):
    if how.startswith("ssh"):
        over_ssh = {"adaptor": "ssh", "ssh": ["$LAB/bin/ssh"], "base_arguments": []}
        return {
            "boot": {"method": "remote", "command": [], "reboot_command": ["reboot"]} | over_ssh
        }
    program = [sys.executable, "-IS", str(DAEMONS[1].with_name("remote.py")), "$LAB"]
    reboot = {
        "RebootProgram": [],
        "reboot_command": [*program, "reboot"],
        "reboot_command_255": [*program, "reboot", "255"],
    }[how]
    return {"boot": {"method": "remote", "command": [*program, "set"], "reboot_command": reboot}}


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.site = folder / "site.toml"
        #: Nodes can write here, and so can every user.
        self.work = folder / "share" / "work"
        self.environment = os.environ | {"MITIGAUGE_LAB": str(folder)}
        #: Set it to keep the folder, with its logs, when the lab goes down.
        self.is_kept = "MITIGAUGE_KEEP_LABS" in os.environ

    def mitigauge(self, *arguments, timeout=1800, program=(COMMAND,), **options):
        """Runs the command with `--site lab` meaning this lab; returns the finished process."""
        options.setdefault("env", self.environment)
        command = [*program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def do(self, *arguments, **options):
        """A `mitigauge lab` action that must succeed, as in do("fault", "n1", "wrong-boot")."""
        done = self.mitigauge("lab", *arguments, **options)
        assert done.returncode == 0, done.stderr
        return done

    def run(self, *command, user=None, **options):
        """`lab run` in the work folder; returns the finished process."""
        who = ["--user", user] if user else []
        options.setdefault("cwd", self.work)
        return self.mitigauge("lab", "run", *who, "--", *command, **options)

    def start(self, *arguments):
        """The command in the background, with all that it says on its standard output."""
        pipe = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([COMMAND, *map(str, arguments)], env=self.environment, **pipe)

    def run_slurm(self, client, *arguments):
        command = [self.folder / "bin" / client, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=900, cwd=self.work)

    def slurm(self, client, *arguments):
        """The output of a Slurm client that must succeed."""
        done = self.run_slurm(client, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def job(self, script, *options):
        """Runs shell text as a batch job, and returns its output."""
        number = self.slurm("sbatch", "--parsable", *options, "--wrap", script).strip()
        self.wait_until(lambda: number not in self.slurm("squeue", "-h", "-o", "%i").split())
        return (self.work / f"slurm-{number}.out").read_text()

    def node(self, name):
        """A node's entry in `lab status --json`."""
        nodes = json.loads(self.do("status", "--json").stdout)["nodes"]
        return next(node for node in nodes if node["name"] == name)

    def health(self):
        """What Slurm says of each node: its state, its features and the reason."""
        rows = self.slurm(
            "sinfo", "-hN", "-O", "NodeHost:0|,StateComplete:0|,features_act:0|,Reason:0"
        )
        lines = re.sub(r"\+(reserved|planned)", "", rows).splitlines()
        return {row[0]: tuple(row[1:]) for row in (line.split("|") for line in lines)}

    def sicken(self, node):
        """Make a daemon fail its health check in every boot from the next one on."""
        (self.folder / "run" / node / "sick").touch()

    def boots(self, node):
        """Return every boot that a daemon has really had, whatever Slurm says."""
        lines = (self.folder / "logs" / f"{node}.boots").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def is_back(self):
        production = "(null)" if "remote" in self.site.read_text() else "mg_normal"
        return set(self.health().values()) == {("idle", production, "none")}

    def wait_until(self, condition, seconds=900):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.mitigauge("lab", "status").stdout
            time.sleep(0.5)


@contextmanager
def _unstarted():
    # pytest's own folders are too long for socket paths, and closed to other users.
    lab = Lab(Path(tempfile.mkdtemp(prefix="mitigauge-lab-")).resolve())
    lab.folder.chmod(0o755)
    try:
        yield lab
    finally:
        lab.do("down")
        if not lab.is_kept:
            shutil.rmtree(lab.folder)


@pytest.fixture(scope="session")
def running_lab():
    """For a fixture of any scope: `with running_lab("--nodes", 1, settings=TOML) as lab: ...`

    With `guests=False` the nodes are slurmd daemons on this machine: see daemons/lab.py.
    Those can have the method remote: "ssh", "ssh and RebootProgram", or the site's own programs,
    which reboot by "RebootProgram", "reboot_command", or a "reboot_command_255" that exits so.
    They can also have `power_saving`, and a `health_check` that fails after `lab.sicken(node)`.
    """

    @contextmanager
    def running(
        *options,
        settings="",
        slurm_conf="",
        guests=True,
        remote=None,
        power_saving=False,
        health_check=False,
    ):
        if power_saving:
            slurm_conf = POWER_SAVING + slurm_conf
        if health_check:
            slurm_conf = HEALTH_CHECK + slurm_conf
        if "RebootProgram" in (remote or ""):
            slurm_conf += "\nRebootProgram=/usr/local/sbin/reboot"
        if remote:
            settings = tomli_w.dumps(merged(remote_site(remote), tomllib.loads(settings)))
        if not guests:
            if os.geteuid():
                pytest.skip("only root can run slurmd")
            settings = tomli_w.dumps(merged(tomllib.loads(QUICK_SITE), tomllib.loads(settings)))
            slurm_conf = QUICK_SLURM + slurm_conf
        with tempfile.TemporaryDirectory() as folder, _unstarted() as lab:
            for flag, text in (("--settings", settings), ("--slurm-conf", slurm_conf)):
                if text:
                    Path(folder, flag).write_text(text.replace("$LAB", str(lab.folder)))
                    options = (*options, flag, Path(folder, flag))
            lab.do("up", *options, program=[COMMAND] if guests else DAEMONS)
            yield lab

    return running


@pytest.fixture
def start_lab(running_lab):
    """For one test: `lab = start_lab("--accounting", settings=TOML)`."""
    with ExitStack() as stack:
        yield lambda *options, **named: stack.enter_context(running_lab(*options, **named))


@pytest.fixture
def unstarted_lab():
    with _unstarted() as lab:
        yield lab


class Campaign:
    """A campaign on a lab, and what its folder holds."""

    def __init__(self, lab, path):
        self.lab, self.path = lab, path

    def run(self, *options, site="lab"):
        return self.lab.mitigauge("run", "--site", site, "--output", self.path, *options)

    def resume(self, *options):
        return self.lab.mitigauge("run", "--resume", self.path, *options)

    @contextmanager
    def running(self, *options, user=None, site="lab", resume=False, cwd=TOP):
        """`mitigauge run` in the background. `said()` is its progress so far."""
        where = ["--resume", self.path] if resume else ["--site", site, "--output", self.path]
        become = [COMMAND, "lab", "run", "--user", user, "--"] if user else []
        command = [*become, COMMAND, "run", *where, *options]
        with self._started(command, self.lab.environment, cwd) as it:
            yield it

    def running_reframe(self, cwd=TOP, **variables):
        """The bare command in the background."""
        return self._started(BARE, self._environment(variables), cwd)

    @contextmanager
    def _started(self, command, environment, cwd=TOP):
        """In a process group of its own, as a shell would start it."""
        how = {"env": environment, "cwd": cwd, "process_group": 0, "stdin": subprocess.DEVNULL}
        with (
            self.path.with_suffix(".log").open("w") as log,
            subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **how) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    @staticmethod
    def kill_with_watchdog(process):
        """Kill mitigauge and all its children, as the death of the login node does."""
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGSTOP)
        for listing in Path(f"/proc/{process.pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                with suppress(ProcessLookupError):
                    os.kill(int(child), signal.SIGKILL)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def _environment(self, variables):
        named = {"site": "lab", "output": str(self.path)} | variables
        return self.lab.environment | {f"MITIGAUGE_{k.upper()}": v for k, v in named.items()}

    def said(self):
        return self.path.with_suffix(".log").read_text()

    def wait_for(self, driver, text):
        self.lab.wait_until(lambda: text in self.said() or driver.poll() is not None)
        assert text in self.said(), self.said()

    def reframe(self, **variables):
        """The bare command."""
        env = self._environment(variables)
        return subprocess.run(BARE, cwd=TOP, env=env, capture_output=True, text=True)

    def records(self, status=None):
        found = (json.loads(path.read_text()) for path in self.path.glob("records/*.json"))
        return [record for record in found if status in (None, record["status"])]

    def measured(self):
        """(round, configuration, benchmark, node) of everything that was timed, with repeats."""
        return sorted(
            (record["round"], record["configuration"], each["benchmark"], each["node"])
            for record in self.records()
            for each in record["measurements"]
            if each["status"] == "ok"
        )

    def boots(self, node):
        """The boot ids that a node was timed in, by round and configuration."""
        found = {}
        for record in self.records("ok"):
            if node in record["nodes"]:
                key = (record["round"], record["configuration"])
                found.setdefault(key, set()).add(record["nodes"][node]["before"]["boot_id"])
        return found

    def events(self, name):
        lines = (self.path / "journal.jsonl").read_text().splitlines()
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def comparisons(self):
        rows = json.loads(self.lab.mitigauge("compare", self.path, "--json").stdout)["comparisons"]
        return {(row["benchmark"], row["kernel"], row["configuration"]): row for row in rows}


@pytest.fixture(scope="session")
def shared_campaign_on():
    """In the lab's own folder, which every user can write."""
    return lambda lab, name="campaign": Campaign(lab, lab.work / name)


@pytest.fixture
def campaign_on(tmp_path):
    return lambda lab, name="campaign ü": Campaign(lab, tmp_path / name)
