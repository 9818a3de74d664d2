import os
import sys

from ._program import ToolError, find_program

if __name__ == "__main__":
    try:
        os.execv(find_program(), ["ckpt-doctor", *sys.argv[1:]])
    except (ToolError, OSError) as error:
        print(f"ckpt-doctor: {error}", file=sys.stderr)
        sys.exit(2)
