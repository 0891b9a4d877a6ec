#!/usr/bin/env python3
"""The same as `detbox check-data`."""

import sys

from toolbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["check-data", *sys.argv[1:]]))
