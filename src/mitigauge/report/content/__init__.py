"""What a report says, as plain text and tables, for the terminal and the page to lay out."""
