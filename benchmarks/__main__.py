"""`python -m benchmarks` lists the measurements, and `python -m benchmarks NAME` runs one."""

import ast
import runpy
import sys
from pathlib import Path

GROUPS = ("speed", "overhead", "video", "reliability", "accuracy", "gpu")
_ROOT = Path(__file__).parent


def scripts_in(group: str) -> list[Path]:
    return sorted((_ROOT / group).glob("[!_]*.py"))


def _summary(script: Path) -> str:
    """The first line of a script's docstring. Importing the script could need missing packages."""
    docstring = ast.get_docstring(ast.parse(script.read_text(encoding="utf-8"))) or ""
    return docstring.partition("\n")[0]


def _print_list() -> None:
    print("Usage: python -m benchmarks NAME [ARGUMENTS]. Each has its own --help.")
    for group in GROUPS:
        print(f"\n{_summary(_ROOT / group / '__init__.py')}")
        for script in scripts_in(group):
            print(f"  {script.stem:18} {_summary(script)}")


def main() -> None:
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        return _print_list()
    name = sys.argv.pop(1)
    modules = {each.stem: f"benchmarks.{g}.{each.stem}" for g in GROUPS for each in scripts_in(g)}
    if name not in modules:
        sys.exit(f"There is no benchmark {name!r}. They are {', '.join(modules)}.")
    runpy.run_module(modules[name], run_name="__main__", alter_sys=True)
    return None


if __name__ == "__main__":
    main()
