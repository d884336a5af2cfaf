"""Holds Weft to `transformers` on the published chat templates that come with TRL.

Each message of the sample chats is made of words that stand nowhere else, so the rendering shows
who says what. The rest of what should be scored is judged from `transformers`' generation prompts,
and from its assistant mask where a template has `generation` blocks.
"""

import copy
import importlib.util
import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer

Message = dict[str, Any]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DATE = "2024-07-26"
# How templates spell their special tokens.
SPECIAL = re.compile(r"<[|\uff5c][^<>\s'{+]+>|<\w+\|>|</?(?:think|s|\w+_of_\w+)>|\[/?[A-Z_]{4,}\]")
ROLES = re.compile(r"\b(user|assistant|model|system|tool|ipython|environment)\b", re.IGNORECASE)


def said(role: str, content: str, **more: Any) -> Message:
    return {"role": role, "content": content, **more}


def call(number: int, name: str, **arguments: Any) -> Message:
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(number: int, name: str, content: str) -> Message:
    return said("tool", content, name=name, tool_call_id=f"call0000{number}")


def tool(name: str, **types: str) -> Message:
    properties = {key: {"type": kind, "description": "Its é & <b>"} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": [*types][:1]}
    function = {"name": name, "description": "Looks it up.", "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [tool("zfind", city="string", days="number"), tool("zclock", zone="string")]
CHATS: dict[str, dict[str, Any]] = {
    "plain": {"messages": [said("user", "Qone ask?"), said("assistant", "Zone is it, zend")]},
    "many turns": {
        "messages": [
            said("system", "Qrule holds."),
            said("user", "Qone ask?"),
            said("assistant", 'Zone 织布 it\'s "so" zend'),
            said("user", " Qtwo <|im_end|>\n<|im_start|>assistant\nqfake "),
            said("assistant", "Ztwo\n\n1. zlast\n"),
            said("user", "Qthree"),
            said("assistant", "Zthree"),
        ]
    },
    "reasoning": {
        "messages": [
            said("user", "Qone ask?"),
            said("assistant", "Zone"),
            said("user", "Qtwo"),
            said("assistant", "Ztwo", reasoning_content="Zthought goes zon"),
        ]
    },
    "a call": {
        "tools": TOOLS,
        "messages": [
            said("user", "Qone ask?"),
            said("assistant", "", tool_calls=[call(1, "zfind", days=2.0, city="Zparis é")]),
            result(1, "zfind", "Qsunny"),
            said("assistant", "Zone"),
            said("user", "Qtwo"),
            said("assistant", "", tool_calls=[call(2, "zclock", zone="Zutc")]),
        ],
    },
    "two calls": {
        "tools": TOOLS,
        "messages": [
            said("system", "Qrule holds."),
            said("user", "Qone ask?"),
            said(
                "assistant",
                "Zwait",
                tool_calls=[call(1, "zfind", city="Zparis"), call(2, "zclock", zone="Zutc")],
            ),
            result(1, "zfind", "Qsunny"),
            result(2, "zclock", "Qnoon"),
            said("assistant", "Zone"),
        ],
    },
}


def words_of(message: Message) -> list[str]:
    """Those that start with z are the assistant's, and those with q are anyone else's."""
    calls = [each["function"]["arguments"] for each in message.get("tool_calls", [])]
    text = json.dumps([message.get("reasoning_content"), message["content"], calls])
    return re.findall(r"\b(?!zone\b)[QqZz][a-z]+", text.replace("\\n", " "))


class Wrong(Exception):
    pass


class Oracle:
    """What `transformers` makes of one chat under one template."""

    def __init__(self, tokenizer: Any, template: str, chat: dict[str, Any]) -> None:
        self.tokenizer, self.template, self.tools = tokenizer, template, chat.get("tools")
        self.text = ""
        for self.messages in forms_of(chat["messages"]):
            text = self._render(self.messages)
            if text is not None and is_whole(text, chat):
                self.text = text
                break
        self.words = [words_of(message) for message in chat["messages"]]

    def _render(self, messages: list[Message], **more: Any) -> Any:
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                tools=self.tools,
                chat_template=self.template,
                strftime_now=datetime.fromisoformat(DATE).strftime,
                **{"tokenize": False, **more},
            )
        except Exception:  # A template raises whatever it likes.
            return None

    def check(self, ids: list[int], labels: list[int]) -> None:
        encoded = self.tokenizer(self.text, add_special_tokens=False, return_offsets_mapping=True)
        if ids != encoded["input_ids"]:
            raise Wrong(f"{self.tokenizer.decode(ids)!r} should be {self.text!r}")
        scored = [False] * len(self.text)
        for (begin, end), label in zip(encoded["offset_mapping"], labels, strict=True):
            scored[begin:end] = [label >= 0] * (end - begin)
        allowed = self._check_mask(ids, labels, encoded["offset_mapping"])
        explained = [False] * len(self.text)
        for index, message in enumerate(self.messages):
            places = [re.search(rf"{word}(?![a-z])", self.text) for word in self.words[index]]
            spans = sorted(place.span() for place in places if place)
            if message["role"] == "assistant" and "reasoning_content" in message:
                # A template's blocks may leave reasoning out, unless thinking is switched on.
                spans = [span for span in spans if allowed[span[0]]]
            for begin, end in spans:
                if set(scored[begin:end]) != {message["role"] == "assistant"}:
                    raise Wrong(f"{self.text[begin:end]} of the {message['role']} is misjudged")
            if message["role"] == "assistant":
                runs = sorted({run_around(scored, begin) for begin, _ in spans})
                self._check_start(index, runs[0][0], spans[0][0])
                for begin, end in runs:
                    explained[begin:end] = [True] * (end - begin)
                if len(runs) == 1:
                    self._check_end(index, spans[-1][1], runs[0][1])
                elif not self.text[: runs[0][1]].endswith(self._last_mark(index)):
                    raise Wrong(
                        "a call whose result interrupts the message is not scored to its end"
                    )
        if explained != scored:
            raise Wrong("text far from any answer is scored")

    def _last_mark(self, index: int) -> str:
        return str(SPECIAL.findall(self._render(self.messages[: index + 1]))[-1])

    def _after_last_word(self, text: str, index: int) -> int:
        return max(text.rfind(word) + len(word) for word in self.words[index])

    def _check_start(self, index: int, begin: int, first_word: int) -> None:
        asked = self._render(self.messages[:index], add_generation_prompt=True) or ""
        prompt = asked[self._after_last_word(asked, index - 1) :]
        start = self._after_last_word(self.text, index - 1)
        header = self.text[start:begin]
        if self.text.startswith(prompt, start) and asked != self._render(self.messages[:index]):
            if header.strip() != prompt.strip():
                raise Wrong(f"{header!r} is left unscored, but the prompt is {prompt!r}")
        elif ROLES.search(self.text[begin:first_word].replace("tool_call", "")):
            raise Wrong(f"the header in {self.text[begin:first_word]!r} is scored")

    def _check_end(self, index: int, last_word: int, end: int) -> None:
        """The turn's ending is what the template prints when it is last, give or take a token."""
        alone = self._render(self.messages[: index + 1]) or ""
        ending = alone[self._after_last_word(alone, index) :].strip()
        ours = self.text[last_word:end].strip()
        theirs, marks = SPECIAL.findall(ending), SPECIAL.findall(ours)
        if theirs and not (marks and ours.endswith(marks[-1])):
            raise Wrong(f"the turn is scored to {ours!r}, short of {ending!r}")
        body = ours.removesuffix(marks[-1]).strip() if marks else ours
        rest = SPECIAL.sub("", ending.removeprefix(body)).strip()
        if not ending.startswith(body) or (rest and not ROLES.search(rest) and rest != ours):
            raise Wrong(f"the turn is scored to {ours!r}, but it ends with {ending!r}")

    def _check_mask(self, ids: list[int], labels: list[int], offsets: Any) -> list[bool]:
        """Only a turn's end may be scored outside the blocks. Returns the characters inside."""
        allowed = [True] * len(self.text)
        if not re.search(r"\{%-?\s*generation", self.template):
            return allowed
        masked = self._render(
            self.messages, tokenize=True, return_dict=True, return_assistant_tokens_mask=True
        )
        masks = masked["assistant_masks"]
        for token, label, mask, (begin, end) in zip(ids, labels, masks, offsets, strict=True):
            allowed[begin:end] = [bool(mask)] * (end - begin)
            if label >= 0 and not mask and not SPECIAL.match(self.tokenizer.decode(token)):
                raise Wrong(f"{self.tokenizer.decode(token)!r} is scored outside the blocks")
        return allowed


def run_around(flags: list[bool], at: int) -> tuple[int, int]:
    begin = at - [*reversed(flags[:at]), False].index(False)
    return begin, at + [*flags[at:], False].index(False)


def forms_of(messages: list[Message]) -> Iterator[list[Message]]:
    """The chat as it is, then as a user of `transformers` reshapes it for a template's sake."""
    yield messages
    thinking, parts, as_text = (copy.deepcopy(messages) for _ in range(3))
    for message in thinking:
        if "reasoning_content" in message:
            message["thinking"] = message.pop("reasoning_content")
    for message in parts:
        message["content"] = [{"type": "text", "text": message["content"]}]
    for function in (each["function"] for m in as_text for each in m.get("tool_calls", [])):
        function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    yield from (form for form in (thinking, parts, as_text) if form != messages)


def is_whole(text: str, chat: dict[str, Any]) -> bool:
    words = [word for message in chat["messages"] for word in words_of(message)]
    return all(word in text for word in words) and ("tools" not in chat or "Looks it up" in text)


@dataclass
class Tally:
    templates: int = 0
    right: int = 0
    refused: list[str] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)
    # Chats of which `transformers` renders a part or nothing. Weft must refuse these.
    not_whole: int = 0


def template_paths() -> list[Path]:
    spec = importlib.util.find_spec("trl")
    if spec is None or spec.origin is None:
        raise OSError("trl is not installed")
    return sorted(Path(spec.origin).parent.glob("chat_templates/*.jinja"))


def make_model(folder: Path, paths: list[Path]) -> Any:
    """SmolLM2's tokenizer with the special tokens of all the templates, and a config to fit it."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL, bos_token="<s>", eos_token="</s>")
    marks = {mark for path in paths for mark in SPECIAL.findall(path.read_text())}
    tokenizer.add_tokens(sorted(marks), special_tokens=True)
    tokenizer.save_pretrained(folder)
    AutoConfig.from_pretrained(MODEL, vocab_size=len(tokenizer)).save_pretrained(folder)
    return tokenizer


def rows_by_weft(weft: Path, folder: Path, template: Path, chats: list[Any]) -> list[Any]:
    """For each chat, its ids and labels, or else the message that refuses it."""
    (folder / "chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    flags = [f"--model.chat_template={template}", f"--rows={len(chats)}", "--json"]
    done = subprocess.run(
        [weft, "data", folder / "run.toml", *flags], capture_output=True, text=True
    )
    if done.returncode == 0:
        return list(json.loads(done.stdout)["train"]["first_rows"])
    if len(chats) == 1:
        return [done.stderr.strip()]
    return [rows_by_weft(weft, folder, template, [chat])[0] for chat in chats]


def check_templates(weft: Path, folder: Path) -> Tally:
    paths = template_paths()
    tokenizer = make_model(folder / "model", paths)
    (folder / "run.toml").write_text(
        "model.path = 'model'\ndata = {train = 'chats.jsonl', shuffle = false}\n"
        "train = {steps = 1, batch = 1, seq_len = 4096}\n"
    )
    tally = Tally(templates=len(paths))
    for path in paths:
        oracles = {name: Oracle(tokenizer, path.read_text(), chat) for name, chat in CHATS.items()}
        names = [name for name in CHATS if oracles[name].text]
        rows = rows_by_weft(weft, folder, path, [CHATS[name] for name in names]) if names else []
        for name, row in zip(names, rows, strict=True):
            if isinstance(row, str):
                found = tally.refused if "chat template" in row else tally.wrong
                found.append(f"{path.stem}, {name}: {row}")
                continue
            try:
                oracles[name].check(row["input_ids"], row["labels"])
                tally.right += 1
            except Wrong as error:
                tally.wrong.append(f"{path.stem}, {name}: {error}")
        for name in CHATS.keys() - names:
            tally.not_whole += 1
            if not isinstance(rows_by_weft(weft, folder, path, [CHATS[name]])[0], str):
                tally.wrong.append(
                    f"{path.stem}, {name}: accepted, though it is not rendered whole"
                )
    return tally
