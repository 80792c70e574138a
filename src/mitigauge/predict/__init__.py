"""What an update will cost one application, from its profile and a campaign."""
