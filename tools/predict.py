#!/usr/bin/env python3
"""The same as `detbox predict`."""

import sys

from toolbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
