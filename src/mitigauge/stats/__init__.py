"""From timings to a verdict: pure statistics."""
