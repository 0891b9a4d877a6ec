#!/usr/bin/env python3
"""The same as `detbox compare`."""

import sys

from toolbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
