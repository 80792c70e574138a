"""What Python reads from ssh first. It imports the rest from memory, so no code is ever stored."""

import importlib
import importlib.machinery
import json
import sys
from types import ModuleType
from typing import Dict, Optional


class Sources:
    def __init__(self, files: Dict[str, str]) -> None:
        self.files = files

    def path_of(self, module: str) -> Optional[str]:
        stem = module.replace(".", "/")
        return next((p for p in (stem + ".py", stem + "/__init__.py") if p in self.files), None)

    def find_spec(self, module: str, *_: object) -> Optional[importlib.machinery.ModuleSpec]:
        path = self.path_of(module)
        if path is None:
            return None
        is_package = path.endswith("/__init__.py")
        return importlib.machinery.ModuleSpec(module, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = str(self.path_of(module.__name__))
        exec(compile(self.files[path], path, "exec"), vars(module))


def start(files: str, request: str) -> None:
    sys.meta_path.insert(0, Sources(json.loads(files)))
    importlib.import_module("mitigauge.node.boot.visit").main(json.loads(request))
