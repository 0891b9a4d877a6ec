"""The `detbox` command."""

import atexit
import gc
import sys
from collections.abc import Sequence

from toolbox.cli.commands import parse
from toolbox.errors import DetboxError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code: 2 for a user's mistake, 1 for another failure."""
    arguments = sys.argv[1:] if arguments is None else arguments
    options = parse(arguments)
    atexit.register(gc.freeze)  # or Python would spend a second on freeing what torch imported
    try:
        options.pop("run")(**options)
    except DetboxError as error:
        print(f"detbox: error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        remedy = " The run continues with --auto-resume." * (arguments[0] in ("train", "tune"))
        print(f"detbox: interrupted.{remedy}", file=sys.stderr)
        return 130
    except ImportError as error:
        if not any(name in str(error) for name in ("libGL", "libglib", "libgthread", "libxcb")):
            raise
        print(
            f"detbox: error: OpenCV needs a desktop library that this machine lacks ({error}). Run:\n"
            "  pip uninstall -y opencv-python && pip install --force-reinstall --no-deps opencv-python-headless",
            file=sys.stderr,
        )
        return 2
    return 0
