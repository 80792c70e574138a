"""Measures a site's own ReFrame checks as they are written.

ReFrame's pipeline runs each one's hooks and writes its scripts. Only the submission of its jobs is
taken over: builds and fixtures run once a campaign, and the check's own job in every boot.

The way in is `cases.SiteCases` for `mitigauge run`, and `script.ScriptRequest` for `Measured`. Of
the rest of the harness, this may import `dispatch`, `job`, `system` and `internals`.
"""
