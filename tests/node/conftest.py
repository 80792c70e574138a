import contextlib
import json
import os
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tomli_w

from mitigauge.settings.applications import Application

HERE = Path(__file__).parent
ONE_JOB = runpy.run_path(str(HERE.parents[1] / "benchmarks/one_job.py"))
SOURCE = HERE.parents[1] / "checks/src"
UNSHARE = ["unshare", "--mount"] + (["--map-root-user"] if os.geteuid() else [])


class Node:
    """This machine, with a scratch folder and a mark on every process that the test starts."""

    def __init__(self, folder):
        self.folder = folder
        self.scratch = folder / """scratch 'é' "中" $x;*:"""
        self.scratch.mkdir()
        self.env = os.environ | {"NODE_TEST": str(folder), "TMPDIR": str(self.scratch)}
        self.started = []

    def job(self, program, **options):
        return ONE_JOB["Job"](self.folder, SOURCE / program, **options)

    def built(self, name):
        return ONE_JOB["built"](name, self.folder)

    def application(self, *command, success="", directory=None, modules=(), **options):
        table = {"success": success, "directory": directory, "modules": modules}
        inputs = Application(command=list(map(str, command)), **table).model_dump()
        inputs |= {key: str(self.folder / key) for key in ("failed", "notes")}
        inputs["configuration"] = "as_booted"
        return self.job("application/application_runs.py", inputs=inputs, **options)

    def start(self, command):
        options = {"env": self.env, "cwd": self.folder, "start_new_session": True}
        self.started.append(subprocess.Popen(command, **options))
        return self.started[-1]

    def command(self, *benchmarks, site=None):
        """`mitigauge run` at smoke size. A site here has no Slurm, only applications or limits."""
        words = [Path(sys.executable).with_name("mitigauge"), "run", "--protocol=smoke"]
        if site:
            (self.folder / "site.toml").write_text(tomli_w.dumps(site))
            words.append("--site=site.toml")
        return [*words, "--output=out", *(f"--benchmark={name}" for name in benchmarks)]

    def run(self, command):
        done = subprocess.run(
            command, env=self.env, cwd=self.folder, capture_output=True, text=True, errors="replace"
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def in_namespace(self, script, command, *kinds):
        """Runs the command after a script that mounts, where nobody else sees it."""
        if subprocess.run([*UNSHARE, *kinds, "true"]).returncode:
            pytest.skip("namespaces are not allowed here")
        return self.run([*UNSHARE, *kinds, "sh", "-ec", f'{script}\n"$@"', "sh", *command])

    def records(self):
        return [json.loads(path.read_text()) for path in self.folder.glob("out/records/*.json")]

    def processes(self):
        """The arguments of each marked process, by id."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"NODE_TEST={self.folder}\0".encode() in (process / "environ").read_bytes():
                    words = (process / "cmdline").read_bytes().split(b"\0")[:-1]
                    found[int(process.name)] = [os.fsdecode(word) for word in words]
        return found

    def own(self):
        """The ids of mitigauge's processes in the running job."""
        kinds = {pid: words[4] for pid, words in self.processes().items() if words[1:2] == ["-E"]}
        chain = [pid for pid in kinds if kinds[pid] == "job.measuring"]
        for _ in range(2):
            chain += [pid for pid in kinds if int(self.status(pid)["PPid"]) == chain[-1]]
        return dict(zip(("job", "reaper", "worker"), chain, strict=True))

    def status(self, pid):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return {key: value.strip() for key, value in (line.split(":", 1) for line in lines)}

    def until(self, condition, seconds=600):
        """Patient by default, since a job may wait for another's on this machine."""
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.processes()
            time.sleep(0.02)

    def until_running(self, *words):
        self.until(
            lambda: any(each[-len(words) :] == [*words] for each in self.processes().values())
        )

    def leftovers(self):
        # With no site, TMPDIR is also where ReFrame keeps its log.
        files = [path for path in self.scratch.iterdir() if not path.match("rfm-*.log")]
        return [*self.processes().values(), *files]


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path)
    yield node
    for pid in node.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    for process in node.started:
        process.wait()


@pytest.fixture(params=["current", "3.6"])
def python(request):
    if request.param == "current":
        return sys.executable
    found = [
        *Path.home().glob(".pyenv/versions/3.6*/bin/python"),
        *Path("/usr/bin").glob("python3.6"),
    ]
    return str(found[0]) if found else pytest.skip("no Python 3.6 here")
