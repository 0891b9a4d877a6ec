#!/usr/bin/env python3
"""The same as `detbox export`."""

import sys

from toolbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
