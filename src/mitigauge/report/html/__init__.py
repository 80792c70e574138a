"""The HTML page, and the Markdown summary beside it."""
