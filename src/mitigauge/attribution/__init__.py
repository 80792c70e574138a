"""Finds which mitigation costs what.

It has two ways in. During a campaign, `grouping.Grouping` chooses the boots that tell the
mitigations apart. Afterwards, `shares.attribute` works out the share of each from a Study.

It may import `stats`, `store`, `settings`, `node` and the modules at the top.
"""
