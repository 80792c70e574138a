"""A site's own ReFrame checks, measured as they are written.

ReFrame's pipeline runs each one's hooks and writes its scripts. Only the submission of its jobs is
taken over: builds and fixtures run once a campaign, and the check's own job in every boot.
"""
