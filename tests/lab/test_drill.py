"""The drill: seeded campaigns with one to three faults each, on real slurmd daemons.

Whatever happens, every living node must end in production, and in service unless someone else
drained it. No other user's job may run on a weakened node. No record may be lost or wrong.
"""

import contextlib
import json
import os
import random
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mitigauge.settings.values import expand_nodes

pytestmark = [pytest.mark.lab, pytest.mark.slow]

#: The last ten have the method remote.
SEEDS = range(50)
#: A scenario mostly waits.
AT_ONCE = int(os.environ.get("MITIGAUGE_DRILL_AT_ONCE", 3 * len(os.sched_getaffinity(0))))
SETTINGS = """
[application.sleeper]
command = ["sh", "-c", "{trap} sleep 4; echo awake"]
success = "awake"
runs = 1
[sizes.sleeper]
warmups = 0
"""
RESERVED = '[slurm]\ndedicated = false\nreservation = "window"\n'
REASON = "fan 3 is failing"
MOMENTS = ("measuring", "measuring", "booting", "restoring", "any")
#: Those that end mitigauge. A scenario has at most one.
ENDINGS = ("ctrl_c", "ctrl_c_twice", "kill", "kill_and_scancel")
OTHERS = (
    *("power_cycle", "never_return", "drain", "restore", "cancel_booting_job"),
    *("restart_controller", "end_reservation"),
)


class Scenario:
    def __init__(self, seed):
        self.random = draw = random.Random(seed)
        self.nodes = ["n1", "n2", "n3"][: draw.choice([2, 2, 3])]
        self.is_bare = draw.random() < 0.25
        self.configurations = draw.sample(["baseline", "pti", "microcode"], 2)
        self.boots = draw.choice([1, 2])
        self.ignores_sigterm = draw.random() < 0.5
        kinds = draw.sample(
            [draw.choice(ENDINGS), draw.choice(ENDINGS), *OTHERS], draw.randint(1, 3)
        )
        endings = [kind for kind in kinds if kind in ENDINGS]
        kinds = [kind for kind in dict.fromkeys(kinds) if kind not in ENDINGS or kind == endings[0]]
        # The first fault leaves a campaign for the others to strike.
        moments = [draw.choice(MOMENTS if n or len(kinds) == 1 else MOMENTS[:3]) for n in range(3)]
        self.faults = list(zip(kinds, moments, strict=False))
        self.is_reserved = "end_reservation" in kinds or draw.random() < 0.6
        self.remote = ("RebootProgram", "reboot_command")[seed % 2] if seed >= 40 else None
        self.struck, self.doomed, self.drained, self.crashed = [], set(), set(), set()
        self.restores, self.needed_restore = [], False

    def __str__(self):
        command = "reframe" if self.is_bare else "run"
        command += f", remote by {self.remote}," if self.remote else ""
        return f"{command} on {len(self.nodes)} nodes, {', '.join(self.struck)}"

    def play(self, running_lab, campaign_on):
        settings = SETTINGS.format(trap="trap '' TERM;" * self.ignores_sigterm)
        settings += RESERVED * self.is_reserved
        if self.remote:
            settings = settings.replace("dedicated = false", "dedicated = true")
        how = {"settings": settings, "guests": False, "remote": self.remote}
        with running_lab("--nodes", len(self.nodes), **how) as lab:
            self.lab, self.campaign = lab, campaign_on(lab)
            try:
                self._run()
                self._check_nodes()
                self._check_other_users()
                self._check_records()
            except BaseException as error:
                lab.is_kept = True
                queue = lab.run_slurm("squeue", "-t", "all", "-o", "%i %j %T %k %r %N").stdout
                error.add_note(f"{self}, in {lab.folder}\n{queue}\n{self.campaign.said()}")
                raise
        return self

    def _run(self):
        lab, campaign = self.lab, self.campaign
        if self.is_reserved:
            window = ["ReservationName=window", "StartTime=now", "Duration=120", "Users=root"]
            lab.slurm("scontrol", "create", "reservation", *window, "Nodes=ALL")
            # With remote there is no guard, so the nodes must be dedicated.
            for node in self.nodes * (not self.remote):
                self._submit_as_other_user(node)
        names = ",".join(self.configurations)
        if self.is_bare:
            started = campaign.running_reframe(benchmarks="sleeper", configurations=names)
        else:
            options = ["--configuration", names, "--benchmark", "sleeper", "--boots", self.boots]
            started = campaign.running(*options)
        with started as self.process:
            lab.wait_until(lambda: self._is_live() or self.process.poll() is not None, 300)
            assert self.process.poll() is None
            for kind, moment in self.faults:
                self._await(moment)
                if self._is_live():
                    getattr(self, kind)()
                    self.struck.append(f"{kind} while {moment}")
            code = self.process.wait(900)
        for process in self.restores:
            said = process.communicate(timeout=600)[0]
            self._check_last_words(said)
        if code != -signal.SIGKILL:
            self._check_last_words(campaign.said())

    # What the nodes really are, whatever Slurm says.

    @property
    def dead(self):
        run = self.lab.folder / "run"
        return {node for node in self.doomed if (run / node / "power").read_text() == "off"}

    def _boots(self, node):
        lines = (self.lab.folder / "logs" / f"{node}.boots").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def _in_test_boot(self):
        living = (node for node in self.nodes if node not in self.dead)
        return [node for node in living if "mitigauge=" in self._boots(node)[-1]["cmdline"]]

    def _jobs(self, state):
        listed = self.lab.run_slurm("squeue", "-h", "-t", state, "-o", "%i %k").stdout
        return [line.split()[0] for line in listed.splitlines() if "sleeper" in line]

    def _is_live(self):
        """Whether there is still something for a fault to disturb."""
        if self._in_test_boot() or self._jobs("configuring"):
            return True
        # On a fast machine, the reboot is over before the drill sees that it began.
        return self._has_reason("into production")

    def _has_reason(self, text):
        return text in self.lab.run_slurm("sinfo", "-o", "%E").stdout

    def _await(self, moment):
        has_come = {
            "measuring": lambda: self._jobs("running"),
            "booting": lambda: self._jobs("configuring") or self._has_reason("into a test boot"),
            "restoring": lambda: self._has_reason("into production"),
            "any": lambda: True,
        }[moment]
        limit = time.monotonic() + 120
        while time.monotonic() < limit and not has_come():
            if moment != "restoring" and self.process.poll() is not None:
                break
            if self.process.poll() is not None and not self._is_live():
                break
            time.sleep(0.3)
        time.sleep(self.random.uniform(0, 12 if moment == "any" else 2 * (moment != "restoring")))

    def _victim(self):
        fit = [node for node in self.nodes if node not in self.doomed]
        if self.process.poll() is not None:
            # Slurm 24.11 overwrites the reason of a node that crashes. Only mitigauge keeps it.
            fit = [node for node in fit if node not in self.drained]
        return self.random.choice([n for n in fit if n in self._in_test_boot()] or fit or ["n1"])

    # The faults.

    def _signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def ctrl_c(self):
        self._signal(signal.SIGINT)

    def ctrl_c_twice(self):
        self.ctrl_c()
        self.lab.wait_until(
            lambda: "Bringing the nodes" in self.campaign.said() or self.process.poll() is not None
        )
        time.sleep(self.random.uniform(0, 2))
        self.ctrl_c()

    def kill(self):
        self._signal(signal.SIGKILL)
        self.process.wait()

    def kill_and_scancel(self):
        self.kill()
        self.lab.slurm("scancel", "--user=root")

    def power_cycle(self):
        node = self._victim()
        self.crashed.add(node)
        self.lab.do("fault", node, "power-off")
        time.sleep(self.random.choice([1, 8, 30]))
        self.lab.do("fault", node, "clear")

    def never_return(self):
        node = self._victim()
        self.lab.do("fault", node, self.random.choice(["power-off", "never-return"]))
        self.doomed.add(node)

    def drain(self):
        node = self._victim()
        # Slurm lifts a drain that is made during a reboot. Only a living mitigauge puts it back.
        if self.process.poll() is None or "reboot" not in str(self.lab.health()[node]):
            self.lab.slurm(
                "scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={REASON}"
            )
            self.drained.add(node)
            time.sleep(4)

    def restore(self):
        self.restores.append(self.lab.start("restore", "--site", "lab"))

    def cancel_booting_job(self):
        self._await("booting")
        for job in self._jobs("configuring,running"):
            self.lab.slurm("scancel", "--quiet", job)

    def restart_controller(self):
        self.lab.do("restart-controller")

    def end_reservation(self):
        self.lab.slurm("scontrol", "update", "ReservationName=window", "EndTime=now+2")

    # What must hold afterwards.

    def _check_last_words(self, said):
        assert "Traceback" not in said, said
        headings = "Back in production and verified|In the production boot, but not verified"
        headings += "|NOT BACK IN PRODUCTION|NOT VERIFIED[A-Z ]*"
        named = re.findall(rf"(?:{headings}): (\S+)", said)
        assert {node for each in named for node in expand_nodes(each)} == set(self.nodes), said
        assert "mitigauge restore" in said or "NOT " not in said, said

    def _faults(self):
        found = [f"{node} is in a test boot" for node in self._in_test_boot()]
        for node, (state, feature, reason) in self.lab.health().items():
            if node in self.drained - self.dead:
                # Only a living mitigauge can take Slurm's note off the reason.
                is_right = (state, reason.removesuffix(" : reboot issued")) == (
                    "idle+drain",
                    REASON,
                )
            else:
                is_right = (state, feature) == ("idle", "(null)" if self.remote else "mg_normal")
            if node not in self.dead and not is_right:
                found.append(f"{node} is {state} in {feature} ({reason})")
        return found

    def _settled(self, seconds):
        """A node may pass through production on its way, so it must stay there a while."""
        limit, good = time.monotonic() + seconds, 0
        while good < 5 and time.monotonic() < limit:
            good = 0 if self._faults() or self._jobs("pending,configuring") else good + 1
            time.sleep(1)
        return self._faults()

    def _check_nodes(self):
        faults = self._settled(180)
        if faults and self.crashed and all(fault.split()[0] in self.crashed for fault in faults):
            # A node that crashes comes back in production, where no last resort runs. If no
            # mitigauge is left to see it, the node is safe, but stays out of service.
            assert not self._in_test_boot()
            assert self.process.returncode != 0
            assert "NOT " in self.campaign.said() or self.process.returncode == -signal.SIGKILL
            self.needed_restore = True
            self._check_last_words(self.lab.mitigauge("restore", "--site", "lab").stderr)
            faults = self._settled(20)
        assert faults == []

    def _submit_as_other_user(self, node):
        options = [f"--nodelist={node}", "--time=1", "--output=theirs-%j", "--open-mode=append"]
        done = self.lab.run("sbatch", *options, "--wrap=cat /proc/cmdline", user="nobody")
        assert done.returncode == 0, done.stderr

    def _check_other_users(self):
        lab, usable = self.lab, set(self.nodes) - self.dead - self.drained
        # Slurm keeps a reservation for as long as a job is in it.
        delete = ("scontrol", "delete", "ReservationName=window")
        lab.wait_until(lambda: "in use" not in lab.run_slurm(*delete).stderr, 300)
        for node in sorted(usable):
            self._submit_as_other_user(node)

        def seen():
            return [text for path in lab.work.glob("theirs-*") if (text := path.read_text())]

        lab.wait_until(lambda: len(seen()) >= len(usable), 120)
        assert [text for text in seen() if "mitigauge=" in text or "=off" in text] == []

    def _check_records(self):
        paths = [
            *self.campaign.path.glob("records/*.json"),
            *self.lab.work.glob("*/records/*.json"),
        ]
        records = {each["id"]: each for each in (json.loads(path.read_text()) for path in paths)}
        assert set(self._jobs("completed")) <= {record["job"] for record in records.values()}
        timed = 0
        for record in records.values():
            for each in (each for each in record["measurements"] if each["status"] == "ok"):
                truth = {boot["boot_id"]: boot["cmdline"] for boot in self._boots(each["node"])}
                seen = record["nodes"][each["node"]]
                label = f"mitigauge=mg_mainline_{record['configuration']}_[ab]$"
                assert seen["before"]["boot_id"] == seen["after"]["boot_id"]
                assert re.search(label, truth[seen["before"]["boot_id"]])
                assert [run["seconds"] >= 4 for run in each["runs"]] == [True]
                timed += record["status"] == "ok"
        exported = self.lab.mitigauge("export", self.campaign.path).stdout
        assert len(exported.splitlines()[1:]) == timed


@pytest.fixture(scope="module")
def played(request, running_lab, shared_campaign_on):
    """Plays the chosen scenarios side by side."""
    tests = [item for item in request.session.items if item.module is request.module]
    seeds = [test.callspec.params["seed"] for test in tests]
    pool = ThreadPoolExecutor(AT_ONCE)
    yield {
        seed: pool.submit(Scenario(seed).play, running_lab, shared_campaign_on) for seed in seeds
    }
    pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_living_node_comes_back(played, seed):
    scenario = played[seed].result()
    print(f"{seed}: {scenario}{'; needed mitigauge restore' * scenario.needed_restore}")
    assert scenario.struck
