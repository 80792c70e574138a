"""Makes, saves and reads the profile of an application: what it asks of the kernel."""
