"""The same as `tiny-audio evaluate`."""

import sys

from tiny_audio.cli.main import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
