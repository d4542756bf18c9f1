import ast

import pytest

from boxcar.core.contract import STEPS
from boxcar.repository.step_code import step_files


@pytest.mark.parametrize("step", STEPS)
def test_a_step_carries_every_module_that_it_imports(step):
    files = step_files(step)
    imported = {
        node.module.replace(".", "/")
        for code in files.values()
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("boxcar")
    }
    assert "boxcar/vision/tasks/registry" in imported  # a sub-package's
    assert imported <= {name.removesuffix(".py").removesuffix("/__init__") for name in files}
