"""Reads campaigns, CSV files and other tools' results into a Study, and writes runs as CSV.

The way in is `sources.load`. study.py defines the Study and its table of runs. documents.py reads
single files of a campaign. gaps.py finds what a study lacks that its runs cannot show, such as a
failed job; each kind of gap there keeps the verdict from being `ok`.

It may import `node` and the modules at the top, and nothing that judges or prints.
"""
