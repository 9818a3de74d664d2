"""What `check --run` starts in the user's Python: start.py [REQUEST.json].

It prints lines of JSON, which src/formats/probe reads. Without a request, it only looks for the
libraries. The probe measures, and the rules judge.
"""

import importlib.util
import json
import os
import sys

from ckpt_probe import isolation


def main() -> None:
    output = isolation.own_output()

    def send(**fields: object) -> None:
        print(json.dumps(fields), file=output, flush=True)

    lacking = [name for name in ("torch", "transformers") if importlib.util.find_spec(name) is None]
    if lacking or len(sys.argv) < 2:
        return send(result={"lacks": lacking})
    with open(sys.argv[1], encoding="utf-8") as file:
        request = json.load(file)
    isolation.end_with_parent()
    isolation.confine(os.path.dirname(sys.argv[1]))
    from ckpt_probe.trial import measure

    send(result=measure(request, lambda step, done, total: send(step=step, done=done, total=total)))


if __name__ == "__main__":
    main()
    os._exit(0)  # unloading torch takes a second
