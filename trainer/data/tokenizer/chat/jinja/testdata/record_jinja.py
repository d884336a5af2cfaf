"""Writes recorded.json: what Jinja2, as `transformers` sets it up, makes of each template below.

Run it with a Python that has `transformers`. A template that Jinja2 refuses is recorded as null.
"""
# ruff: noqa: E501

import json
from datetime import datetime
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template

VARIABLES = {
    "s": "  Héllo, wörld 织布\n",
    "n": [3, 1, 2],
    "f": [2.0, 1e16, 1e-5, 0.0001, -0.5, 123456789.125],
    "d": {"b": 1, "A": [True, None], "items": 'it\'s "q" \\ \x01\x7f\u00a0\U0001f9f5<&>', "e": {}},
    "m": [{"role": "user", "n": 2}, {"role": "Tool", "n": 1, "x": {"y": 5}}, {"role": "user"}],
}

EXPRESSIONS = r"""
s, n, f, d, none, missing, (1,), (), {1: 2, 1: 3}
'a' "b" ~ '\u00e9\x41\101\q\n', 1_000, 1.5e3, n.0, m.1.x.y
7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 2 ** 10, 2 ** -1, 7.5 // 2, -7.5 % 2, -2 ** 2, true + 1
1 + 2 * 3 ~ '' == '7'
'ab' * 2, 2 * [1], n + [4], (1,) + (2,), 'a' ~ 1 ~ none ~ missing ~ [1]
1 < 2 < 3, 3 > 2 > 2, 'a' <= 'b', [1, 2] < [1, 3], 1 == 1.0, 1 == true, n == [3, 1, 2], n != (3, 1, 2)
1 in n, 'b' in d, 'wö' in s, 4 not in n, not 1 in n, 1 in missing, d == dict(d), missing == other
0 or '' or 'c', 1 and [] and 2, 'a' if 0 else 'b' if 0 else 'c', ['a' if 0]|length
n[-1], n[3] is defined, n[1:], n[::-1], n[-9:9:2], n[2:0:-1], s[3], s[2:7], s[::-3], s[-3:]
d['items'], d.items is callable, d['keys'] is callable, d.z is defined, none.a is defined
missing.a
missing + 'a'
'a' + 1
1 / 0
n.append(4)
d.update({})
s.strip(), s.lstrip(), s.rstrip('\n布'), s.strip(' H'), s|trim, s|trim('\n')
s.split(), s.split(None, 1), s.rsplit(None, 1), s.split('l'), s.split('l', 1), s.rsplit('l', 1), ''.split()
'a\r\nb\n\nc'.splitlines(), 'a\nb\n'.splitlines(true), s.partition('l'), s.rpartition('l'), s.partition('z')
s.replace('l', 'LL'), s.replace('l', '', 2), 'aé'.replace('', '-'), 12|replace(1, 3)
s.find('w'), s.rfind('l'), s.find('z'), s.index('é'), s.count('l'), s.removeprefix('  '), s.removesuffix('z')
s.startswith('  H'), s.endswith(('a', '\n')), '12'.isdigit(), 'a1'.isalpha(), 'a1'.isalnum(), ' '.isspace()
s.upper(), s.lower(), "it's a-b ß".upper(), "it's a-b".title(), "it's a-b"|title, 'aB c'|capitalize
'a1'.islower(), 'A'.isupper(), '1'.islower(), 'a' is lower, 'a' is upper
'-'.join(['a', 'b']), '{} {}'.format(1, 'a'), '{1}{{{k}}}'.format(1, 2, k=3)
'%s=%d %r %.2f%%' % ('a', 1, 'b', 0.125), '%s'|format(n), '%s' % none
d.get('b'), d.get('z'), d.get('z', 1), d.keys()|list, d.values()|first, d.items()|list|last, n.index(2), n.count(1)
d|tojson, f|tojson, s|tojson, {1: none, true: 2, 1.5: (1, 2)}|tojson
d|tojson(indent=2), d|tojson(ensure_ascii=true), d|tojson(sort_keys=true, separators=(',', ':')), n|tojson(indent=0)
missing|tojson
missing|default('a'), none|default('a'), ''|default('a', true), missing|d, missing|length, missing|list
s|length, d|count, n|first, n|last, []|first is defined, 'ab'|list, d|list, n|reverse|list, 'aé'|reverse
n|join, n|join(', '), m|join('/', attribute='role'), n|sum, m[:2]|sum('n', 10), n|min, n|max, ['a', 'B']|max
n|sort, n|sort(reverse=true), m|sort(attribute='role'), ['b', 'A', 'a']|sort(case_sensitive=true), ['a', 'A', 1]|unique|list
d|dictsort, d|dictsort(true, reverse=true)|map('first')|list, {'a': 2, 'b': 1}|dictsort(by='value'), d|items|first
m|map(attribute='n', default=0)|list, m|map(attribute='role')|map('upper')|join, n|map('string')|map('replace', 1, 9)|list
m|selectattr('role', 'equalto', 'user')|list, m|rejectattr('x')|list, m|selectattr('n', 'defined')|list|length
n|select('odd')|list, n|reject('>', 1)|list, [0, 1]|select|list, n|select('in', [1, 2])|list, none|select|list
n|select('odd')|length
'yes' if []|select else 'no'
'12'|int, '1.9'|int, 'a'|int, 'a'|int(7), -1.9|int, '1e2'|float, none|float, 2|float, -3|abs, 2.5|round, 2.567|round(2), 2.1|round(0, 'ceil')
'a\n\nb\n'|indent, 'a\n\nb'|indent(2, true, true), 'a\nb'|indent('> '), d['items']|e ~ '', ('<'|safe + '<') ~ '', '<'|safe ~ '<'
1 is number, true is integer, true is boolean, 1.0 is float, 1 is true, none is none, s is string, d is mapping
s is iterable, 1 is iterable, d is sequence, missing is iterable, none is sequence, 4 is divisibleby 2, 3 is not even
false is sameas false, 0 is sameas false, 1 is eq 1, 1 is ne(1), 1 is in n, 1 is lt 2 and 2 is ge 2
range(3)|list, range(1, 7, 2)|list, range(3, 0, -1)|list, dict(a=1), dict([('a', 1)], b=2), dict(d.e, **{'k': 1}), range(*[1, 3])|list
range(100001)|length
strftime_now('%d %b %Y, %A %B %-d %H:%M:%S %j %y %%')
raise_exception('no')
""".strip().splitlines()

TEMPLATES = [
    "a\n  {% if true %}\n  b\n  {% endif %}\n  {# c #}\n  {{ 1 }}\n{%+ if 1 +%}\nd {%- endif -%}  e\r\n\n",
    " {{- ' a' -}} \u00a0 {#- c -#} b {{ {'a': {'b': 1}} }} { {{ '}}' }} {% raw %}\n{{ x }}\n {% endraw %}\nz",
    "{% if 0 %}a{% elif 0 %}b{% elif 1 %}c{% else %}d{% endif %}{{ missing }}{{ none }}{{ 1 + 2 }}",
    "{% for x in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last,"
    " loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b') }}{% endfor %}",
    "{% for x in n if x > 1 %}{{ x }}/{{ loop.length }}{% endfor %}{% for x in [] %}{% else %}none{% endfor %}",
    "{% for x in n %}{% if x == 1 %}{% continue %}{% endif %}{% for y in n %}{{ y }}{% break %}{% endfor %}{{ x }}{% endfor %}",
    "{% for x in n %}{% break %}{% else %}else{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}",
    "{% for a, b in n %}{% endfor %}",
    "{% for x in none %}{% endfor %}",
    "{% set a = 1 %}{% for x in n %}{{ a }}{% set a = x %}{{ a }}{% endfor %}{{ a }}{% if 1 %}{% set a = 5 %}{% endif %}{{ a }}",
    "{% set ns = namespace({'a': 1}, b='') %}{% for x in n %}{% set ns.a = ns.a + x %}{% set ns.c = x %}{% endfor %}{{ ns.a, ns['c'] }}",
    "{% set d.a = 1 %}",
    "{% set a, b = 1, 2 %}{% set t | upper %}x{{ a }}{% set b = 9 %}{% endset %}{{ t, b }}{% filter trim | upper %} q {% endfilter %}",
    "{% set a = 1 %}{% with a = 2, b = a %}{{ a, b }}{% endwith %}{{ a, b }}",
    "{% set g = n|select %}{{ g|list }}{{ g|list }}",
    "{% macro f(a, b=a ~ '!', c=none) %}{{ a, b, c, top, x }}{% endmacro %}{% set top = 1 %}"
    "{% for x in [1] %}{{ f(1) }}{{ f(1, c=2)|upper }}{{ f() }}{% endfor %}",
    "{% macro down(k) %}{{ k }}{% if k %}{{ down(k - 1) }}{% endif %}{% endmacro %}{{ down(20) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% macro box(t) %}[{{ caller(t) }}]{% endmacro %}{% for x in n %}{% call(u) box('t') %}{{ u }}{{ x }}{% endcall %}{% endfor %}",
    "{% generation %}{% set a = 1 %}g{% endgeneration %}{{ a }}",
    "{% if 0 %}{{ 1|no_such_filter }}{% endif %}fine",
    "{% break %}",
    "{% if 1 %}",
    "{{ 1 + }}",
    "{{ 'a }}",
]


def render(source: str) -> str | None:
    try:
        clock = datetime(2024, 7, 26).strftime
        return str(_compile_jinja_template(source).render(**VARIABLES, strftime_now=clock))
    except Exception:  # Python's own errors pass through Jinja2.
        return None


sources = ["{{ " + expression + " }}" for expression in EXPRESSIONS] + TEMPLATES
cases = ",\n".join(json.dumps([source, render(source)]) for source in sources)
text = f'{{"variables": {json.dumps(VARIABLES)},\n"cases": [\n{cases}\n]}}\n'
Path(__file__).with_name("recorded.json").write_text(text)
