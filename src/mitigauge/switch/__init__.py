"""Holds a campaign's nodes, takes them into each test boot, and brings them back.

The way in is `custody.Custody`, which a campaign keeps from start to end, and `methods.switch_of`,
which gives the site's `Switch`. Each boot method is one `Switch`: `bundle/`, `remote/` and
`manual.py`. No other package asks which method a site has.

Every reboot is driven by `loop.py`, which asks `decision.py` what to do with each node.
This package may import `jobs`, `store`, `settings` and `node`, but not `campaign`.
"""
