"""The two ways in which a benchmark gives up."""


class Skipped(Exception):
    """The benchmark cannot run here, for the reason given."""


class WorkFailed(Exception):
    """The work was not done, so its time means nothing."""
