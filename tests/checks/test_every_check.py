import ast
import subprocess
from pathlib import Path

import pytest

from mitigauge import paths
from mitigauge.campaign.staging import copy_program, require_work
from mitigauge.errors import InputError
from mitigauge.harness.catalogue import catalogue
from mitigauge.settings.protocols import protocols, size
from mitigauge.settings.site import Site

CHECKS = catalogue(Site())
every_check = pytest.mark.parametrize(
    "check", [c for c in CHECKS if c.sources != "application"], ids=lambda check: check.name
)


def shipped_sizes(check):
    names = check.variants
    return [size(Site(), each, check.name, name) for each in protocols() for name in names]


@every_check
def test_its_sizes_are_its_variables(check):
    variables = {
        node.targets[0].id: ast.unparse(node.value.args[0])
        for node in ast.walk(ast.parse(check.file.read_text()))
        if isinstance(node, ast.Assign) and ast.unparse(node.value).startswith("variable(")
    }
    given = {(k, type(v).__name__) for each in shipped_sizes(check) for k, v in each.sizes.items()}
    assert given == set(variables.items())


@every_check
def test_sizes_that_prove_nothing_are_refused(check):
    for each in shipped_sizes(check):
        require_work(check, each.variables)
        for key in each.variables.keys() - {"warmups", "test_digits", "flavour"}:
            with pytest.raises(InputError, match=f"has {key} = 0. Give at least"):
                require_work(check, each.variables | {key: 0})


def test_every_program_loads_under_python_3_6_with_no_packages(tmp_path):
    pythons = [
        *Path.home().glob(".pyenv/versions/3.6*/bin/python"),
        *Path("/usr/bin").glob("python3.6"),
    ]
    if not pythons:
        pytest.skip("no Python 3.6 here")
    for check in CHECKS:
        program = copy_program(check, tmp_path)
        code = f"import sys; sys.path += sys.argv[1:]; from {program.stem} import runs"
        folders = [program.parent, Path(paths.__file__).parents[1]]
        subprocess.run([pythons[0], "-B", "-E", "-S", "-c", code, *folders], check=True)
