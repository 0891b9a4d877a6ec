#!/usr/bin/env python3
"""The same as `detbox browse-data`."""

import sys

from toolbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["browse-data", *sys.argv[1:]]))
