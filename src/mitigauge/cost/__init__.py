"""What an update costs in node-hours: measured slowdowns, weighed by the accounting."""
