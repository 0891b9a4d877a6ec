#!/usr/bin/env python3
"""The same as `detbox test`."""

import sys

from toolbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
