#!/usr/bin/env python3
"""Compares the template parser with jinja2, set up as transformers does, on templates and seeded mutations of them.

A template must get an error exactly when jinja2 does not compile it. More templates can be given as files.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template

SEEDS = [
    r"""{%- set ns = namespace(system='', seen=false) -%}
{%- for turn in messages[1:] if turn.role != "tool" -%}
  {%- if loop.first and not ns.seen %}{{ bos_token ~ "<|start|>\n" }}{% set ns.seen = true %}
  {%- elif turn['content'] is string %}{{ turn.content | trim | replace('\u00e9', "e") }}{% continue %}
  {%- else %}{{ raise_exception('It\'s ' + turn.role) }}{% break %}{% endif %}
{%- else %}none{% endfor %}{# done #}""",
    r"""{% macro show(tool, depth=1) %}{{ {"name": tool.name, 'n': [1, 2.5e3, (3,)]} | tojson(indent=2) }}{% endmacro %}
{% for name, value in tools.items() | sort %}{{ show(value, depth=-1) if name not in ['a', 'b'] else 7 // 2 ** 3 }}
{% endfor %}{% generation %}{{ messages[-1].content.split('</think>')[::-1] | first }}{% endgeneration %}""",
    r"""{% raw %}{{ not code }}{% endraw %}{% set text | upper %}a{{ 10 is divisibleby 5 }}{% endset %}
{% filter trim %} {{ text is not none }} {% endfilter %}{% with a = 1, b = 0x1F %}{{ a.0 <= b % 2 }}{% endwith %}
{% call(x) show(*tools, **{'depth': 2}) %}{{ x }}{% endcall %}{{ messages | map(attribute='role') | join(", ") }}""",
]
PIECES = re.compile(r"\{[{%#]-?|-?[}%#]\}|\w+|\s+|.", re.DOTALL)
EXTRAS = ["{{", "}}", "{%", "%}", "{#", "'", '"', "\\", "(", ")", "[", "]", "{", "}", ",", ":", "|", "=", ".", "é", "’"]


def mutated(template, dice):
    pieces = PIECES.findall(template)
    at = dice.randrange(len(pieces))
    other = dice.choice(dice.choice([pieces, EXTRAS]))
    pieces[at] = dice.choice(["", other, other + pieces[at], f"{pieces[at]} {other}"])
    return "".join(pieces)


def compiles(template):
    try:
        _compile_jinja_template(template)
    except Exception:  # Some faults pass Jinja's parser, and show as Python's SyntaxError.
        return False
    return True


def refused_among(binary, templates):
    """The findings by the template's place. One run checks them all, each as a nested checkpoint."""
    with tempfile.TemporaryDirectory() as scratch:
        for place, template in enumerate(templates):
            folder = Path(scratch, str(place))
            folder.mkdir()
            (folder / "config.json").write_text('{"model_type": "llama"}')
            (folder / "chat_template.jinja").write_bytes(template.encode())
        command = [binary, "check", scratch, "--select", "chat-template", "--format", "json"]
        report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    assert len(report["checkpoints"]) == len(templates)
    errors = [one for one in report["findings"] if one["severity"] == "error"]
    return {int(Path(one["checkpoint"]).name): one["message"] for one in errors}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--mutations", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    dice = random.Random(options.seed)
    originals = SEEDS + [path.read_text() for path in options.files]
    templates = originals + [mutated(dice.choice(originals), dice) for _ in range(options.mutations)]
    refused = refused_among(options.binary, templates)
    wrong = [place for place, template in enumerate(templates) if compiles(template) == (place in refused)]
    for place in wrong[:10]:
        print(f"failed: {refused.get(place, 'accepted')}: {templates[place][:2000]!r}")
    print(f"jinja2: {len(templates)} templates, {len(refused)} refused, {len(wrong)} judged otherwise by jinja2")
    return 1 if wrong or not all(map(compiles, SEEDS)) else 0


if __name__ == "__main__":
    sys.exit(main())
