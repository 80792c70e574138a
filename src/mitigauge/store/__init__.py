"""Writes and reads campaigns, reads CSV files and other tools' results, and writes runs as CSV.

The way in for reading is `sources.load`. study.py defines the Study that it returns, and its table
of runs. gaps.py finds what a study lacks that its runs cannot show, such as a failed job; each kind
of gap there keeps the verdict from being `ok`.

The way in for a running campaign is `folder.Folder`. plan.py, journal.py and lock.py each handle
one file of the folder, and documents.py parses the records.

It may import `settings`, `node` and the modules at the top, and nothing that judges or prints. Only
folder.py needs `settings`, so reading starts without it.
"""
