import itertools
import os
import sys

from ._program import ToolError, find_program

if __name__ == "__main__":
    words = sys.argv[1:]
    flags = [word.partition("=")[0] for word in itertools.takewhile(lambda word: word != "--", words)]
    own_python = [f"--python={sys.executable}"] if "--run" in flags and "--python" not in flags else []
    try:
        os.execv(find_program(), ["ckpt-doctor", *own_python, *words])
    except (ToolError, OSError) as error:
        print(f"ckpt-doctor: {error}", file=sys.stderr)
        sys.exit(2)
