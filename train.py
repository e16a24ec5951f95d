"""The same as `tiny-audio train`."""

import sys

from tiny_audio.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
