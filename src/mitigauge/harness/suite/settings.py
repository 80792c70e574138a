"""Starts ReFrame's runtime with the site's own settings, on the one partition that they name."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reframe.core.runtime import loadenv, runtime

from mitigauge.errors import InputError
from mitigauge.harness import internals, launcher, modules
from mitigauge.harness.topology import processor
from mitigauge.settings.site import Site

#: For a site with no settings of its own. ReFrame's know a C compiler only, and no GPUs.
COMPILERS = {"cc": "cc", "cxx": "c++", "ftn": "gfortran"}
GPUS = {"name": internals.GPU_RESOURCE, "options": ["--gres=gpu:{num_gpus_per_node}"]}


def start_reframe(site: Site, nodes: Sequence[str]) -> None:
    """The partition describes `nodes`, unless the settings have processor data of their own."""
    try:
        config = _selected(site)
        _adapt(config, site, nodes)
        internals.start_runtime(config)
        _load_usual_modules()
    except InputError:
        raise
    except Exception as error:  # The settings are a program of the site's.
        raise InputError(
            f"ReFrame cannot use {site.reframe.settings or 'its built-in settings'}: {error}\n"
            "  Fix that, or settings and system under [reframe] in the site file."
        ) from None


def stage_under(folder: Path) -> None:
    """For the cases that are set up from now on."""
    runtime().site_config.add_sticky_option("systems/stagedir", str(folder))
    runtime().site_config.add_sticky_option("systems/outputdir", str(folder / "output"))


def _selected(site: Site) -> Any:
    config = internals.read_settings(site.reframe.settings)
    config.select_subconfig(site.reframe.system)
    system = config["systems"][0]
    first, *others = names = [f"{system['name']}:{each['name']}" for each in system["partitions"]]
    if others:
        raise InputError(
            f"{site.reframe.settings} has several partitions. Under [reframe] in the site file, "
            f"set system to the one that has the nodes to measure: {', '.join(names)}."
        )
    config.select_subconfig(first)
    return config


def _adapt(config: Any, site: Site, nodes: Sequence[str]) -> None:
    system = config["systems"][0]
    (partition,) = system["partitions"]
    config.add_sticky_option("general/clean_stagedir", True)
    if not site.reframe.settings:
        system["modules_system"] = modules.SYSTEMS[site.modules.system]
        partition |= {"launcher": launcher.NAME, "resources": [GPUS]}
        config["environments"][0] |= COMPILERS
        # Compute nodes may have modules that the login node lacks.
        config.add_sticky_option("general/resolve_module_conflicts", False)
    if site.is_local:
        partition["scheduler"] = "local"
        if partition["launcher"].startswith("srun"):
            partition["launcher"] = launcher.NAME
    elif partition["scheduler"] not in ("slurm", "squeue"):
        partition |= {"scheduler": "slurm", "access": []}
    # Jobs inherit the system's other variables, but these are kept from sbatch.
    slurms = [each for each in system.get("env_vars", []) if each[0].startswith(("SLURM", "SRUN"))]
    partition["env_vars"] = slurms + partition.get("env_vars", [])
    if not partition.get("processor"):
        prefix = os.path.expandvars(config.get("general/0/topology_prefix"))
        saved = Path(prefix, f"{system['name']}-{partition['name']}", "processor.json")
        is_saved = bool(site.reframe.settings) and saved.exists()
        partition["processor"] = (
            json.loads(saved.read_bytes()) if is_saved else processor(site, nodes)
        )


def _load_usual_modules() -> None:
    """What the reframe command does before it loads a check."""
    now = runtime()
    if file := now.get_option("general/0/module_map_file"):
        now.modules_system.load_mapping_from_file(file)
    for mapping in now.get_option("general/0/module_mappings"):
        now.modules_system.load_mapping(mapping)
    if now.get_option("general/0/purge_environment"):
        now.modules_system.unload_all()
    for module in now.get_option("general/0/unload_modules"):
        now.modules_system.unload_module(**module)
    loadenv(now.system.preload_environ)
    for module in now.get_option("general/0/user_modules"):
        now.modules_system.load_module(**module, force=True)
