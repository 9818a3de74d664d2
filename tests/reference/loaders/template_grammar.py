"""Makes up chat templates from Jinja's grammar. Expressions have a type, so that most of them do not raise."""

import re

EXPRESSIONS = {
    "text": [
        *(
            "'a b'",
            "' Lima, Peru\\n'",
            '"it\'s"',
            "''",
            "'<x>'",
            "'a,b,,c'",
            "'é ▁'",
            "'12'",
            "'\\t\\101\\x41\\q'",
            "s",
            "bos_token",
        ),
        *(
            "messages[0].role",
            "messages[-1]['role']",
            "(TEXT + TEXT)",
            "(ANY ~ ANY)",
            "(TEXT * NUMBER)",
            "TEXT[NUMBER:]",
        ),
        *(
            "TEXT[:NUMBER]",
            "TEXT[::-1]",
            "TEXT[NUMBER]",
            "TEXT.strip()",
            "TEXT.lstrip(TEXT)",
            "TEXT.rstrip('c\\n')",
            "TEXT.title()",
        ),
        *(
            "TEXT.replace(TEXT, TEXT)",
            "TEXT.upper()",
            "TEXT.capitalize()",
            "TEXT.join(TEXTS)",
            "'{} {x}'.format(ANY, x=ANY)",
        ),
        *(
            "('%s: %d' % (ANY, NUMBER))",
            "(ANY|trim)",
            "(ANY|string)",
            "(ANY|lower)",
            "(ANY|title)",
            "(ANY|tojson)",
            "(ANY|e)",
        ),
        *(
            "(ANY|tojson(indent=NUMBER))",
            "(ANY|tojson(ensure_ascii=true, sort_keys=BOOL))",
            "(LIST|join(TEXT))",
            "(TEXT|safe)",
        ),
        *(
            "(TEXT|indent(NUMBER, BOOL))",
            "(ANY|replace(TEXT, TEXT))",
            "(TEXT if BOOL else TEXT)",
            "(ANY|default(TEXT, BOOL))",
        ),
        *(
            "show(ANY)",
            "show(ANY, b=ANY)",
            "TEXT.removeprefix(TEXT)",
            "(ANY|tojson(separators=(',', ':')))",
            "strftime_now('%Y')",
        ),
    ],
    "number": [
        *(
            "0",
            "1",
            "2",
            "-1",
            "3",
            "0x10",
            "1.5",
            "1e-5",
            "n",
            "ns.n",
            "(NUMBER + NUMBER)",
            "(NUMBER - NUMBER * NUMBER)",
        ),
        *(
            "(NUMBER // NUMBER)",
            "(NUMBER % NUMBER)",
            "(NUMBER / 2)",
            "(NUMBER ** 2)",
            "(-NUMBER)",
            "(ANY|length)",
            "(ANY|int)",
        ),
        *(
            "(NUMBER|abs)",
            "(ANY|float)",
            "TEXT.find(TEXT)",
            "TEXT.count(TEXT)",
            "([NUMBER, NUMBER]|sum)",
            "([NUMBER, NUMBER]|max)",
        ),
        *("loop.index", "loop.revindex0", "loop.length", "LIST.count(ANY)"),
    ],
    "bool": [
        *(
            "true",
            "False",
            "add_generation_prompt",
            "(ANY == ANY)",
            "(ANY != ANY)",
            "(NUMBER < NUMBER <= NUMBER)",
            "(TEXT > TEXT)",
        ),
        *(
            "(ANY in LIST)",
            "(TEXT not in TEXT)",
            "(TEXT in DICT)",
            "(not ANY)",
            "(ANY and ANY)",
            "(ANY or ANY)",
            "ANY is defined",
        ),
        *(
            "ANY is not none",
            "ANY is string",
            "ANY is mapping",
            "ANY is iterable",
            "ANY is sequence",
            "ANY is number",
            "ANY is true",
        ),
        *(
            "NUMBER is odd",
            "(NUMBER is divisibleby 2)",
            "(ANY is sameas false)",
            "TEXT.startswith(TEXT)",
            "TEXT.isdigit()",
        ),
        *("TEXT.endswith((TEXT, 'c'))", "loop.last", "loop.first", "not ANY in LIST", "(LIST < LIST)"),
    ],
    "texts": [
        *(
            "['b', 'A', 'c']",
            "TEXT.split()",
            "TEXT.split(TEXT)",
            "TEXT.split(',', NUMBER)",
            "TEXT.rsplit(' ', 1)",
            "TEXT.splitlines()",
        ),
        *(
            "TEXT.partition(TEXT)",
            "TEXT.rpartition(',')",
            "(TEXTS|sort)",
            "(TEXTS|sort(reverse=BOOL))",
            "(TEXTS|map('upper')|list)",
        ),
        *(
            "(messages|map(attribute='role')|list)",
            "(TEXTS|unique|list)",
            "(DICT.keys()|list)",
            "(TEXTS|reject('eq', TEXT))",
        ),
    ],
    "list": [
        *(
            "TEXTS",
            "[]",
            "[ANY, ANY]",
            "(ANY,)",
            "(ANY, ANY)",
            "messages",
            "(LIST + LIST)",
            "LIST[NUMBER:NUMBER]",
            "(ANY|list)",
        ),
        *(
            "(range(NUMBER)|list)",
            "(LIST|reverse|list)",
            "(LIST|select|list)",
            "(messages|selectattr('role', 'equalto', 'user')|list)",
        ),
        *(
            "(messages|rejectattr('name')|list)",
            "(DICT|dictsort)",
            "(DICT|items|list)",
            "(DICT.values()|list)",
            "range(NUMBER, 4)",
        ),
    ],
    "dict": ["{}", "{'a': ANY, 'b': ANY}", "{TEXT: ANY, 1: 2}", "messages[0]", "dict(b=ANY, a=ANY)", "(messages|last)"],
    "any": [
        *(
            "TEXT",
            "TEXT",
            "NUMBER",
            "BOOL",
            "LIST",
            "DICT",
            "none",
            "absent",
            "tools",
            "x",
            "x",
            "LIST[NUMBER]",
            "DICT.a",
            "DICT[TEXT]",
        ),
        *(
            "DICT.get(TEXT)",
            "DICT.get(TEXT, ANY)",
            "(LIST|first)",
            "(ANY if BOOL)",
            "ANY.content",
            "loop.previtem",
            "ns.value",
        ),
    ],
}
STATEMENTS = [
    *(
        "WORDS",
        "WORDS",
        "<{ ANY }>",
        "<{ TEXT }>",
        "<{ TEXT }>",
        "<% set x = ANY %>",
        "<% set s = TEXT %>",
        "<% set n, x = NUMBER, ANY %>",
    ),
    *(
        "<% set ns.value = ANY %>",
        "<% set ns.n = ns.n + 1 %>",
        "<% set tools = ANY %>",
        "<# note #>",
        "<% raw %>WORDS{{ x }}WORDS<% endraw %>",
    ),
    *(
        "<% if ANY %>BODY<% endif %>",
        "<% if BOOL %>BODY<% elif ANY %>BODY<% else %>BODY<% endif %>",
        "<% for x in LIST %>BODY<% endfor %>",
    ),
    "<% for x in LIST if BOOL %>BODY<% else %>BODY<% endfor %>",
    "<% for s, x in DICT.items() %>BODY<% if BOOL %><% break %><% endif %>BODY<% endfor %>",
    "<% for x in messages %><% if BOOL %><% continue %><% endif %>BODY<% else %>BODY<% endfor %>",
    "<% for x in [[1, [2]], 3] recursive %><{ loop(x) if x is sequence else x ~ loop.depth }><% endfor %>",
    *("<% set s %>BODY<% endset %>", "<% set s | trim %>BODY<% endset %>", "<% filter upper %>BODY<% endfilter %>"),
    *("<% with x = ANY, n = NUMBER %>BODY<% endwith %>", "<% generation %>BODY<% endgeneration %>"),
    "<% macro more(x, n=NUMBER) %>BODY<{ varargs }><{ kwargs }><% endmacro %><{ more(ANY, 1, x, k=ANY) }><{ more() }>",
    "<% macro wrap() %>(<{ caller(ANY) }>)<% endmacro %><% call(x) wrap() %>BODY<% endcall %>",
]
WORDS = ["a", " ", "\n", "  \n  ", "\t", " b \n", "\r\n", "\n\n", "\u00a0", "} %"]
START = (
    "{% set ns = namespace(n=0) %}{% set s, n = 'x y', 2 %}{% set loop = {'index': 1, 'revindex0': 0, 'length': 1} %}"
    "{% macro show(a, b='b') %}[{{ a }} {{ b }}]{% endmacro %}"
)
HOLE = re.compile(r"\b(TEXTS|TEXT|NUMBER|BOOL|LIST|DICT|ANY)\b|WORDS|BODY")


def filled(pattern, depth, dice):
    def fill(found):
        if found[0] == "WORDS":
            return dice.choice(WORDS)
        if found[0] == "BODY":
            choices = STATEMENTS if depth < 2 else STATEMENTS[:5]
            return "".join(filled(dice.choice(choices), depth + 1, dice) for _ in range(dice.randint(1, 3)))
        choices = EXPRESSIONS[found[0].lower()]
        if depth >= 3:
            choices = [one for one in choices if not HOLE.search(one)]
        return filled(dice.choice(choices), depth + 1, dice)

    return HOLE.sub(fill, pattern.replace("WORDS{", "WORDS {").replace("}WORDS", "} WORDS"))


def generated(dice):
    def delimiter(found):
        sign = dice.choice(["", "", "-", "+"])
        if found[0][0] == "<":
            return "{" + found[0][1] + sign
        return (sign if sign == "-" or found[0] == "#>" else "") + found[0][0] + "}"

    return START + re.sub(r"<[{%#](?= )|(?<= )[}%#]>", delimiter, filled("BODY", 0, dice))
