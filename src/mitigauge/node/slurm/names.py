"""Names a campaign's jobs and its reservation, so that other programs can find them."""

import re

from mitigauge.node.slurm.replies import Job

_NAME = re.compile(r"(mitigauge-[0-9a-f]{8})(-restore)?")
#: A claim asks Slurm for no particular node, so its comment names the campaign's.
CLAIM_COMMENT = "restore of "


def is_campaign(name: str) -> bool:
    """Say whether a name is a campaign's, as its jobs and its own reservation have."""
    return bool(_NAME.fullmatch(name))


def claim_name(campaign_name: str) -> str:
    return f"{campaign_name}-restore"


def campaign_name(job: Job) -> str:
    """Return the name of the measuring jobs of a job's campaign, or "" for anyone else's job."""
    match = _NAME.fullmatch(job.name)
    return match.group(1) if match else ""


def is_claim(job: Job) -> bool:
    return job.name == claim_name(campaign_name(job))


def nodelist_of(job: Job) -> str:
    """Return the nodes that one of mitigauge's jobs is about."""
    if job.comment.startswith(CLAIM_COMMENT):
        return job.comment[len(CLAIM_COMMENT) :]
    return job.nodelist
