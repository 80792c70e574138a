"""Plans a campaign, holds its nodes, and takes it through its rounds.

The ways in are `opening.begin` and `opening.resume`, which touch nothing, and then
`run.run_campaign`. planning.py makes the plan, readiness.py and admission.py decide whether the
site and each node can be used, session.py holds the folder and the nodes, and rounds.py or
manual.py chooses each boot. staging.py puts the programs where the nodes find them.

It may import any package but `cli`, `harness`, `lab` and `setup`. It never imports ReFrame:
launch.py starts that as a process.
"""
