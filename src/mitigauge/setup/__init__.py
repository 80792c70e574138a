"""Writes a site file, and tests it the day before a campaign.

The ways in are `draft.draft_site` for `site init`, and `check.preflight` for `site check`. What
`run` also refuses is found in campaign/readiness.py.
It may import any package but `cli`, `harness` and `lab`.
"""
