#!/usr/bin/env python3
"""The same as `detbox train`."""

import sys

from toolbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
