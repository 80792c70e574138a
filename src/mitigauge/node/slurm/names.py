"""How a campaign's jobs show in the queue, by which other programs find them."""

import re

from mitigauge.node.slurm.replies import Job

_NAME = re.compile(r"(mitigauge-[0-9a-f]{8})(-restore)?")
#: A restore job may run on any node, so its comment names the nodes that it is for.
RESTORE_COMMENT = "restore of "


def restore_name(campaign_name: str) -> str:
    return f"{campaign_name}-restore"


def campaign_name(job: Job) -> str:
    """The name of the measuring jobs of this job's campaign; "" if the job is not mitigauge's."""
    match = _NAME.fullmatch(job.name)
    return match.group(1) if match else ""


def is_restore_job(job: Job) -> bool:
    return job.name == restore_name(campaign_name(job))


def nodelist_of(job: Job) -> str:
    """The nodes that one of mitigauge's jobs is about."""
    if job.comment.startswith(RESTORE_COMMENT):
        return job.comment[len(RESTORE_COMMENT) :]
    return job.nodelist
