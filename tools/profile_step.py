#!/usr/bin/env python3
"""The same as `detbox profile-step`."""

import sys

from toolbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["profile-step", *sys.argv[1:]]))
