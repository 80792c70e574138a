"""The method `remote`: sets each boot from the login node, with nothing installed on the nodes."""
