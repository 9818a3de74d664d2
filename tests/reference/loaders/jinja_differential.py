#!/usr/bin/env python3
"""Compares the evaluator with transformers' own rendering, on templates, seeded mutations of them, and made-up ones.

Each conversation must give the same bytes, or raise in both. More templates can be given as files, and those must be
rendered in full.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

from template_grammar import generated
from transformers.utils.chat_template_utils import render_jinja_template

SEEDS = [
    r"""{%- set ns = namespace(system='', seen=false) -%}
{%- for turn in messages[1:] if turn.role != "tool" -%}
  {%- if loop.first and not ns.seen %}{{ bos_token ~ "<|start|>\n" }}{% set ns.seen = true %}
  {%- elif turn['content'] is string %}{{ turn.content | trim | replace('\u00e9', "e") }}{% continue %}
  {%- else %}{{ raise_exception('It\'s ' + turn.role) }}{% break %}{% endif %}
{%- else %}none{% endfor %}{# done #}""",
    r"""{% macro show(tool, depth=1) %}{{ {"name": tool, 'n': [1, 2.5e3, (3,)]} | tojson(indent=2) }}{% endmacro %}
{% for name, value in messages[0] | dictsort %}{{ show(value, depth=-1) if name not in ['a', 'b'] else 7 // 2 ** 3 }}
{% endfor %}{% generation %}{{ messages[-1].content.split('</think>')[::-1] | first }}{% endgeneration %}""",
    r"""{% raw %}{{ not code }}{% endraw %}{% set text | upper %}a{{ 10 is divisibleby 5 }}{% endset %}
{% filter trim %} {{ text is not none }} {% endfilter %}{% with a = 1, b = 0x1F %}{{ [a].0 <= b % 2 }}{% endwith %}
{% macro show(a, depth) %}{{ caller(depth) }}{% endmacro %}
{% call(x) show(*[1], **{'depth': 2}) %}{{ x }}{% endcall %}
{{ messages | map(attribute='role') | join(", ") }}""",
]
PIECES = re.compile(r"\{[{%#]-?|-?[}%#]\}|\w+|\s+|.", re.DOTALL)
EXTRAS = ["{{", "}}", "{%", "%}", "{#", "'", '"', "\\", "(", ")", "[", "]", "{", "}", ",", ":", "|", "=", ".", "é", "’"]


def mutated(template, dice):
    pieces = PIECES.findall(template)
    at = dice.randrange(len(pieces))
    other = dice.choice(dice.choice([pieces, EXTRAS]))
    pieces[at] = dice.choice(["", other, other + pieces[at], f"{pieces[at]} {other}"])
    return "".join(pieces)


def rendered(template, variables, tokens):
    """None if it raises."""
    try:
        return render_jinja_template([variables.pop("messages")], chat_template=template, **variables, **tokens)[0][0]
    except Exception:  # Some faults pass Jinja's parser, and show as Python's SyntaxError.
        return None


def inspected(binary, templates):
    """What the program makes of each. One run takes them all, each as a nested checkpoint."""
    with tempfile.TemporaryDirectory() as scratch:
        for place, template in enumerate(templates):
            folder = Path(scratch, str(place))
            folder.mkdir()
            (folder / "config.json").write_text('{"model_type": "llama"}')
            (folder / "chat_template.jinja").write_bytes(template.encode())
        command = [binary, "inspect", scratch, "--chat", "--format", "json"]
        chats = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["chats"]
    assert len(chats) == len(templates)
    return sorted(chats, key=lambda chat: int(Path(chat["path"]).name))


def compare(binary, title, templates, may_be_unknown=True):
    counts, different = Counter(), []
    for template, chat in zip(templates, inspected(binary, templates), strict=True):
        for one in chat["conversations"]:
            if one["outcome"] == "unknown" and may_be_unknown:
                counts["not evaluated"] += 1
                continue
            wanted = rendered(template, one["variables"], chat["tokens"])
            if wanted != one["prompt"] or one["outcome"] == "unknown":
                different.append(
                    f"failed: {template!r}\n  ours: {one['prompt'] or one['error']!r:.400}\n  theirs: {wanted!r:.400}"
                )
                break
            counts["raise in both" if wanted is None else "equal"] += 1
            # What does not compile, or raises at once, would be compiled again for each conversation.
            if wanted is None and len({other["error"] for other in chat["conversations"]}) == 1:
                break
    print(
        *sorted(different, key=len)[:10],
        f"jinja2: {len(templates)} {title}: {dict(counts)}, {len(different)} differ",
        sep="\n",
    )
    return counts["equal"] > 0 and not different


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--mutations", type=int, default=1500)
    parser.add_argument("--generated", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    dice = random.Random(options.seed)
    given = [path.read_bytes().decode() for path in options.files]
    results = [
        compare(options.binary, "templates", given or SEEDS, may_be_unknown=False),
        compare(
            options.binary, "mutations", [mutated(dice.choice(given or SEEDS), dice) for _ in range(options.mutations)]
        ),
        compare(options.binary, "made-up templates", [generated(dice) for _ in range(options.generated)]),
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
