"""The adaptor for Warewulf 4.6 and later, run on its server."""
