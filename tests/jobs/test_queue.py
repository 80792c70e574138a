"""When a running job is given up. Slurm's answers are given here."""

import time
from unittest.mock import Mock

import pytest

from mitigauge.jobs import queue
from mitigauge.node.slurm.replies import Job, Node, states
from mitigauge.settings.site import Site


@pytest.mark.parametrize(
    ("state", "is_cancelled"),
    [("ALLOCATED+DRAIN", False), ("ALLOCATED+DRAIN+INVALID_REG", True), ("DOWN", True)],
)
def test_a_job_on_a_node_that_has_crashed_is_not_waited_for(monkeypatch, state, is_cancelled):
    monkeypatch.setattr(queue, "health", lambda _: {"n1": Node("n1", states(state), "why")})
    monkeypatch.setattr(queue, "_LOST_SECONDS", 0)
    monkeypatch.setattr(queue, "_HEALTH_SECONDS", 0)
    jobs = queue.Queue(Site.model_validate({"slurm": {"nodes": "n1"}}), "name")
    running = Job("7", "name", "RUNNING", "n1", 0, "/", "", "None")
    jobs.slurm = Mock(**{"own_jobs.return_value": {"7": running}})
    jobs.poll(["7"])
    time.sleep(0.01)
    assert jobs.poll(["7"]) == ({"7"} if is_cancelled else set())
