#!/usr/bin/env python3
"""The same as `detbox download-data`."""

import sys

from toolbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["download-data", *sys.argv[1:]]))
