"""Shows a result in the terminal, as a page with figures, and as a summary for a ticket.

The ways in are page.write_report() and the modules of terminal/. Both take their text from
content/, which reads a View. This package may import what judges results or lies below that, but
nothing that runs jobs or boots nodes.
"""
