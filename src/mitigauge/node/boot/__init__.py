"""What Slurm runs on a node to change its boot. Copied whole into the bundle."""
