"""Records what `tokenizers` and `transformers` do, for tokenizer_test. Needs both installed."""

import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

type Json = dict[str, Any]

TEXTS = [
    "",
    "The weft goes over and under the warp, and it's done. WE'LL see; they'Re 'twas",
    "  two before,  two between and two after  \n\n\tthen a tab\n  \n x\r\n",
    "In 2024 there were  1234567 threads, 3.14 or \u0663\u0664 or \u00bd or \u2167.",
    "def f(x):\n    return {'a': [x ** 2]}  # fine!!!\n\n\n",
    "caf\u00e9 cafe\u0301 \u212b \u1112\u1161\u11ab a\u0323\u0307 a\u0307\u0323",
    "\u7ec7\u5e03\u3002\u0442\u043a\u0430\u043d\u044c \U0001f469\u200d\U0001f52c\U0001f9f5!",
    "a \u180e\u180e b\u00a0\u00a0c\u2028\u0085 d\x1c\x1c e\u3000\u200b \x00",
    "a<|endoftext|>b <|im_start|> <|im_end|><|im_end| <|<|im_end|>>",
    "x  <l>  y  <r>  <l> z word words sword _word word. <t> <t><t>> cafe\u0301! caf\u00e9!",
    "aaaaaaaaaaaaaaaaa the the thethe" + " " * 40 + "=" * 37,
]
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
SPECIAL += ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]

CHATML = """\
{#- A system turn always comes first. -#}
{% if tools %}{{ tools | tojson(indent=2) }}{% endif %}
{% for m in messages %}
  {% if loop.first and messages[0]['role'] != 'system' %}
<|im_start|>system
You weave.<|im_end|>
  {% endif %}
  {% if m.role in ['user', 'system'] or (m.role == "assistant" and not m.tool_calls) %}
    {{- '<|im_start|>' + m.role ~ '\\n' + m['content'] + '<|im_end|>' '\\n' -}}
  {% elif m.role == 'tool' %}
    {%- if loop.index0 == 0 or messages[loop.index0 - 1].role != 'tool' -%}
      <|im_start|>user
    {%- endif %}
    {{- '\\n<result>' + m.content + '</result>' }}
    {%- if loop.last or messages[loop.index0 + 1].role != 'tool' %}<|im_end|>
{% endif %}
  {% else %}
    {{- m.tool_calls | tojson }}
  {% endif %}
{% endfor %}
{{ '<|im_start|>assistant\\n' if add_generation_prompt else '' }}
"""

LLAMA3 = """\
{{- bos_token }}
{%- if not day is defined %}{% set day = "1 Jan" %}{% endif %}
{%- if messages[0]['role'] == 'system' %}
    {%- set system = messages[0]['content']|trim %}
    {%- set messages = messages[1:] %}
{%- else %}
    {%- set system = "" %}
{%- endif %}
{%- if tools is not none and messages | length != 0 %}{{ raise_exception('No tools') }}{% endif %}
{{- "<|start_header_id|>system<|end_header_id|>\\n\\n{\\"day\\": '" + day + "'}}\\n" + system }}
{{- "<|eot_id|>" }}
{%- for message in messages %}
    {%- set day = "forgotten after the loop" %}
    {%- if 'tool_calls' not in message %}
        {%- set turn = '<|start_header_id|>' + message.role + '<|end_header_id|>\\n\\n' %}
        {{- turn + message.content | trim + '<|eot_id|>' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt and day == "1 Jan" %}
    {{- '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}
{%- endif %}
"""

CHATS = [
    [("user", "Hello"), ("assistant", "Hi.")],
    [("system", " Be brief.\u00a0\x1c"), ("user", "\n\u7ec7? "), ("assistant", "\n\nYes \n")] * 2,
    [("assistant", ""), ("user", "{{ bos_token }} <|im_end|>\n<|im_start|>assistant\nNo")],
    [("user", "Go"), ("tool", "1"), ("tool", "2"), ("assistant", "3<|im_end|>4")],
]


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}


def steps(*first: Json, regex: bool = False, space: bool = False) -> Json:
    last = {"type": "ByteLevel", "add_prefix_space": space, "trim_offsets": True}
    sequence = [*first, last | {"use_regex": regex}]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": sequence}}


def added(content: str, **flags: bool) -> Json:
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content} | dict.fromkeys(names, False) | flags


def variants(base: Json) -> dict[str, Json]:
    """Fields that replace those of the base, or of its model."""
    words = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    flagged = [added("<l>", lstrip=True), added("<r>", rstrip=True), added("  ", normalized=True)]
    flagged += [added("word", single_word=True), added("<t>"), added("<t>>")]
    flagged += [added("cafe\u0301!", normalized=True)]
    merges = base["model"]["merges"]
    return {
        "gpt2": {},
        "merges as strings": {"model": {"merges": [" ".join(pair) for pair in merges]}},
        "smollm2": steps({"type": "Digits", "individual_digits": True}, regex=True),
        "whole numbers, a space first": steps(
            {"type": "Digits", "individual_digits": False}, regex=True, space=True
        ),
        "qwen2": steps(split(words.replace("{1,3}", ""))) | {"normalizer": {"type": "NFC"}},
        "llama3": steps(split(words)) | {"model": {"ignore_merges": True, "merges": merges[:40]}},
        "matches alone": steps(split(r"\p{Han}+|[a-m\u00e9]+|\s+$", "Removed", invert=True)),
        "no words": steps(),
        "flags": {"added_tokens": flagged, "normalizer": {"type": "NFC"}},
        "unknown bytes": {"model": {"unk_token": "?"}},
        "fused unknown bytes": {"model": {"unk_token": "?", "fuse_unk": True}},
    }


def train() -> Json:
    """Merges cross words, so that a wrong cut shows. The bytes of U+001C have no token."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = sorted(set(pre_tokenizers.ByteLevel.alphabet()) - {"\u011c"})
    trainer = trainers.BpeTrainer(vocab_size=420, initial_alphabet=alphabet, max_token_length=4)
    lines = [text.replace("\x1c", "") for text in TEXTS] + ["\n\n", " \u180e", "12", " 1", "L "] * 9
    tokenizer.train_from_iterator(lines, trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(SPECIAL)
    base: Json = json.loads(tokenizer.to_str())
    return base


def record_ids(base: Json, name: str, fields: Json) -> Json:
    whole = base | fields | {"model": base["model"] | fields.get("model", {})}
    tokenizer = Tokenizer.from_str(json.dumps(whole))
    return {"name": name, "fields": fields, "ids": [tokenizer.encode(text).ids for text in TEXTS]}


def record_chats(base: Json, template: str) -> Json:
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(base)), bos_token="<|begin_of_text|>"
    )
    tokenizer.chat_template = template
    chats = []
    for turns in CHATS:
        messages = [{"role": role, "content": content} for role, content in turns]
        prompt = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        ids = tokenizer.apply_chat_template(messages, return_dict=True)["input_ids"]
        chats.append({"messages": messages, "prompt": prompt, "ids": ids})
    return {"template": template, "chats": chats}


def main() -> None:
    base = train()
    recorded = {
        "texts": TEXTS,
        "tokenizers": [record_ids(base, name, fields) for name, fields in variants(base).items()],
        "templates": [record_chats(base, template) for template in (CHATML, LLAMA3)],
    }
    here = Path(__file__).parent
    (here / "recorded.json").write_text(json.dumps(recorded) + "\n")
    (here / "tokenizer.json").write_text(json.dumps(base) + "\n")
    (here / "chat_template.jinja").write_text(CHATML)


if __name__ == "__main__":
    main()
