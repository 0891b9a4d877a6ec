#!/usr/bin/env python3
"""The same as `detbox print-config`."""

import sys

from toolbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["print-config", *sys.argv[1:]]))
