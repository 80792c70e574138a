"""Pure statistics: boots in, verdicts out. It reads no files and names no commands."""
