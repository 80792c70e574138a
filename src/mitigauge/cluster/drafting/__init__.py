"""`site init`: drafts a site file from the question asked, Slurm and the nodes."""
