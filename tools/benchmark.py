#!/usr/bin/env python3
"""`boxcar bench`, as a script. Uses the checkout's own environment if boxcar is not installed."""

import importlib.util
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    if importlib.util.find_spec("boxcar") is None:
        os.execv(Path(__file__).with_name("boxcar"), ["boxcar", "bench", *sys.argv[1:]])
    from boxcar.cli import main

    main("bench")
