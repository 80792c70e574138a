"""A centre's own ReFrame settings."""

site_configuration = {
    "systems": [
        {
            "name": "centre",
            "hostnames": ["nowhere"],
            "partitions": [
                {"name": "login", "scheduler": "local", "launcher": "local", "environs": ["one"]},
                {
                    "name": "cpu",
                    "scheduler": "slurm",
                    "launcher": "srun",
                    "access": ["--constraint=skylake", "--mem=100"],
                    "environs": ["one", "two"],
                    "features": ["compute", "1_core"],
                    "env_vars": [["PARTITION", "cpu"]],
                    "processor": {"num_cpus": 1, "arch": "imagined"},
                },
            ],
        }
    ],
    "environments": [
        {"name": "one", "cc": "cc", "features": ["tuned"], "extras": {"rate": 100}},
        {"name": "two", "cc": "cc", "extras": {"rate": 200}},
    ],
}
