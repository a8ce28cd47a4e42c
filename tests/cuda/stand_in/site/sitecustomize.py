"""With this folder on its path, a process gets the stand-in while it imports jtvm."""

import importlib.util
import sys
from pathlib import Path


class AfterImport:
    def find_spec(self, name, path, target=None):
        # Early enough for `use_cuda=1` in the environment, which the import checks.
        if name != "jtvm.runtime.sync":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_switch_on(module):
            execute(module)
            sys.path.append(str(Path(__file__).parents[4]))
            from tests.cuda.stand_in.seams import switch_on

            AfterImport.switch = switch_on()

        spec.loader.exec_module = execute_and_switch_on
        return spec


sys.meta_path.insert(0, AfterImport())
