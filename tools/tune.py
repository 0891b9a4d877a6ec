#!/usr/bin/env python3
"""The same as `detbox tune`."""

import sys

from toolbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["tune", *sys.argv[1:]]))
