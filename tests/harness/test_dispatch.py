"""The order in which the dispatcher submits jobs. Slurm is a stand-in here, and real in the lab."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from mitigauge.campaign.step import BootStep
from mitigauge.harness import dispatch
from mitigauge.jobs.queue import Ending


class Cluster:
    """Each look at it ends the oldest job. `seen` has every submission (+) and ending (-)."""

    def __init__(self):
        self.seen, self.endings, self.cold, self.unfit = [], {}, set(), set()
        self.site = SimpleNamespace(is_local=False, slurm=SimpleNamespace(max_reboots=None))

    def nodes(self, names):
        return {n: SimpleNamespace(active=[] if n in self.cold else ["mg_pti"]) for n in names}

    def submit(self, script, nodes, purpose, options):
        self.seen.append(f"+{purpose}")
        self.cold -= set(nodes)
        return purpose

    def service_job(self, script, nodes, purpose, feature, after):
        return self.submit(script, nodes, f"boot:{','.join(nodes)}", [])

    def read_states(self, queue, space, nodes, feature):
        self.poll([self.service_job(None, nodes, "", feature, [])])

    def poll(self, wanted):
        oldest = next(iter(wanted))
        self.seen.append(f"-{oldest}")
        self.endings[oldest] = Ending("It ended.")
        return {oldest}

    def cancel(self, jobs):
        self.seen += [f"cancel:{job}" for job in jobs]


class Request(dispatch.JobRequest):
    def __init__(self, name, nodes, takes_turns=False, batch="", repeats=0):
        units = {name: [(node,) for node in nodes.split()]}
        self.step = BootStep(round=1, label="pti", units=units, feature="mg_pti")
        self.job = SimpleNamespace(step=self.step, purpose=name)
        self.takes_turns, self.batch, self.repeats = takes_turns, batch, repeats

    def start(self):
        return dispatch.Submission(Path("job.sh"), [], Path("job.out"))

    def refused(self, submission, error):
        raise error

    def finish(self):
        self.repeats -= 1
        return self.repeats < 0


@pytest.fixture
def cluster(monkeypatch):
    cluster = Cluster()
    monkeypatch.setattr(dispatch, "queue_of", lambda folder: cluster)
    monkeypatch.setattr(dispatch, "unfit_nodes", lambda *_: cluster.unfit)
    monkeypatch.setattr(dispatch, "read_states", cluster.read_states)
    monkeypatch.setattr(dispatch, "switch_of", lambda _: SimpleNamespace(constraint=str))
    space = SimpleNamespace(state_script=lambda *_: None)
    monkeypatch.setattr(dispatch, "Workspace", lambda *_: space)
    folder = SimpleNamespace(site=cluster.site, work=None, records=list)
    cluster.dispatcher = dispatch.Dispatcher(folder)
    return cluster


def run(cluster, *requests):
    for _ in cluster.dispatcher.run(requests):
        pass
    return " ".join(cluster.seen)


def test_a_batch_is_queued_at_once_and_the_next_waits_for_it(cluster):
    requests = [Request("a", "n1"), Request("b", "n1"), Request("c", "n2", batch="own")]
    assert run(cluster, *requests) == "+a +b -a -b +c -c"


def test_turns_never_overlap_and_hold_up_only_their_own_nodes(cluster):
    turns = [Request("t1", "n1", takes_turns=True), Request("t2", "n2", takes_turns=True)]
    others = [Request("a1", "n1"), Request("a2", "n2")]
    assert run(cluster, *turns, *others) == "+t1 +a1 -t1 +t2 +a2 -a1 -t2 -a2"


def test_a_job_that_asks_to_run_again_goes_before_the_next_turn(cluster):
    first = Request("t1", "n1", takes_turns=True, repeats=1)
    assert run(cluster, first, Request("t2", "n2", takes_turns=True)) == "+t1 -t1 +t1 -t1 +t2 -t2"


def test_a_node_that_became_unfit_gets_no_more_jobs(cluster):
    later = [Request("b1", "n1", batch="own"), Request("b2", "n2", batch="own")]
    for _ in cluster.dispatcher.run([Request("a", "n1 n2"), *later]):
        cluster.unfit = {"n2"}
    assert cluster.seen == ["+a", "-a", "+b1", "-b1"]


@pytest.mark.parametrize(
    ("most", "takes_turns", "expected"),
    [
        (None, False, "+a +b -a -b"),
        (None, True, "+boot:n1,n2 -boot:n1,n2 +a -a +b -b"),
        (1, False, "+boot:n1 +boot:n2 -boot:n1 -boot:n2 +a +b -a -b"),
    ],
)
def test_nodes_reboot_together_unless_the_site_limits_that(cluster, most, takes_turns, expected):
    cluster.cold, cluster.site.slurm.max_reboots = {"n1", "n2"}, most
    requests = [Request("a", "n1", takes_turns), Request("b", "n2", takes_turns)]
    assert run(cluster, *requests) == expected


def test_cancelling_ends_a_live_job_and_drops_a_waiting_one(cluster):
    requests = [Request("a", "n1"), Request("b", "n2"), Request("c", "n1", batch="own")]
    for _ in cluster.dispatcher.run(requests):
        cluster.dispatcher.cancel(requests[1:])
    assert cluster.seen == ["+a", "+b", "-a", "cancel:b"]
