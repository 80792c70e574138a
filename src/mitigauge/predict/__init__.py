"""Predicts what an update will cost one application, from its profile and a campaign.

The way in is `forecast.predict`, and result.py defines what it returns. calibration.py prices each
kind of event, demand.py counts the application's, and model.py multiplies the two. A profile is
made by `profile.profiling.profile`, which must start without numpy, polars or pydantic.

It may import `stats`, `store`, `node` and the modules at the top.
"""
