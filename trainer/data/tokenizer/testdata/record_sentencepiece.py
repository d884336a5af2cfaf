"""Records what `tokenizers` does with vocabularies of characters, for sentencepiece_test."""

import json
from pathlib import Path

from record import TEXTS, Json, added, split
from tokenizers import Tokenizer, models, normalizers, trainers

MARK = "\u2581"
MORE_TEXTS = [
    " ",
    " one before",
    "<s>the</s> the <s> the<|user|>\n the<|end|>\n</s>\n\n\nthe\t\t",
    f"{MARK}the{MARK}{MARK} <0x41> \u00ff\u00ff\u0416\u00ff a-b--c -- d-",
]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def replace(old: str, new: str, kind: str = "String") -> Json:
    return {"type": "Replace", "pattern": {kind: old}, "content": new}


def metaspace(**fields: object) -> Json:
    return {"type": "Metaspace", "replacement": MARK} | fields


def decoder(strips: bool) -> Json:
    steps = [replace(MARK, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    return {"type": "Sequence", "decoders": [*steps, strip] if strips else steps}


def train() -> Json:
    """Spelled as Llama 2's is. Some merges cross words, so that a wrong cut shows."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)]
    )
    special = ["<unk>", "<s>", "</s>", *BYTES]
    trainer = trainers.BpeTrainer(vocab_size=460, special_tokens=special, max_token_length=5)
    tokenizer.train_from_iterator(TEXTS[:6] + TEXTS[-1:] + ["a-b--c -- d-", "12"] * 9, trainer)
    base: Json = json.loads(tokenizer.to_str())
    return base | {"added_tokens": base["added_tokens"][:3], "decoder": decoder(strips=True)}


def variants(base: Json) -> dict[str, Json]:
    """Fields that replace those of the base, or of its model."""
    special = base["added_tokens"]
    turns = [added(name, rstrip=True, special=True) for name in ("<|user|>", "<|end|>")]
    at_spaces = split("", "MergedWithPrevious") | {"pattern": {"String": " "}}
    vocab = base["model"]["vocab"] | {"<0xFFFF>": base["model"]["vocab"]["<0xBF>"]}
    del vocab["<0xBF>"]

    def words(step: Json) -> Json:
        return {"normalizer": None, "pre_tokenizer": step}

    def after(first: Json, scheme: str) -> Json:
        steps = [first, metaspace(prepend_scheme=scheme, split=False)]
        return words({"type": "Sequence", "pretokenizers": steps})

    fields = {
        "llama2": {},
        "llama2, normalized": {"added_tokens": [each | {"normalized": True} for each in special]},
        "phi3": {"added_tokens": special + turns},
        "mistral": words(metaspace(prepend_scheme="first", split=False)),
        "gemma": {
            "added_tokens": [*special, added("\n\n"), added(MARK * 2)],
            "normalizer": replace(" ", MARK),
            "pre_tokenizer": at_spaces,
            "decoder": decoder(strips=False),
        },
        "older metaspace": words(metaspace(add_prefix_space=True))
        | {"decoder": metaspace(add_prefix_space=True)},
        "always, whole": words(metaspace(prepend_scheme="always", split=False)),
        "first, split": words(metaspace(prepend_scheme="first", split=True)),
        "never": words(metaspace(prepend_scheme="never", split=True))
        | {"decoder": metaspace(prepend_scheme="never")},
        "first, after digits": after({"type": "Digits", "individual_digits": False}, "first"),
        "always, after lines": after(split(r"\n", "MergedWithPrevious"), "always"),
        "several normalizers": {
            "normalizer": {
                "type": "Sequence",
                "normalizers": [
                    {"type": "NFC"},
                    replace(" {2,}", " ", "Regex"),
                    base["normalizer"],
                ],
            }
        },
        "a missing byte": {"model": {"vocab": vocab}},
        "no fallback": {"model": {"byte_fallback": False, "fuse_unk": False}},
        "whole words": words(metaspace(prepend_scheme="always"))
        | {"model": {"ignore_merges": True, "merges": base["model"]["merges"][:30]}},
    }
    for behavior in ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]:
        for invert in (False, True):
            step = split(f"[-{MARK}aeh]", behavior, invert)
            fields[f"{behavior}, invert={invert}"] = {"pre_tokenizer": step}
    return fields


def record(base: Json, name: str, fields: Json) -> Json:
    whole = base | fields | {"model": base["model"] | fields.get("model", {})}
    tokenizer = Tokenizer.from_str(json.dumps(whole))
    ids = [tokenizer.encode(text).ids for text in TEXTS + MORE_TEXTS]
    # Only the texts without added tokens, which `tokenizers` decodes in their normalized form.
    decoded = [tokenizer.decode(each, skip_special_tokens=False) for each in ids[:5]]
    return {"name": name, "fields": fields, "ids": ids, "decoded": decoded}


def main() -> None:
    base = train()
    recorded = {
        "base": base,
        "texts": TEXTS + MORE_TEXTS,
        "tokenizers": [record(base, name, fields) for name, fields in variants(base).items()],
    }
    text = json.dumps(recorded, separators=(",", ":"))
    (Path(__file__).parent / "sentencepiece.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
