"""Holds Weft to `tokenizers`, `transformers` and TensorBoard on published models.

Prints a line for each check, and exits with 1 if any fails.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from chat_templates import check_templates
from huggingface_hub import hf_hub_download
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[3]
MODELS = ["openai-community/gpt2", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
LOSS_TOLERANCE = 1e-4
SEQ_LEN = 96
STEPS = 4
GRADIENT_BATCHES = 6
# Rounding errors are chaotic: two equally exact programs differ by this much over so few batches.
GRADIENT_MARGIN = 1.05

MIXED_SCRIPTS = """\
Déjà vu, Straße, Ελληνικά; русский текст. 织布机,日本語のテキスト。한국어 ภาษาไทย हिन्दी
עברית العربية ١٢٣٤ ½ Ⅷ x² e\u0301 \u212b ﬁ \u00a0\u2003\u180e\u200b\u2028 don't WE'LL  1234567
🧵 👩🏽\u200d🔬 👨\u200d👩\u200d👧 🇫🇷 ❤\ufe0f 1\ufe0f\u20e3 <|endoftext|> <|im_end|>\t\x04\x1c\x7f
"""

CHATS = [
    [("user", "What is a weft?"), ("assistant", "The thread that goes across.")],
    [("system", "Be brief."), ("user", "织布 🧵?"), ("assistant", "Weaving.\n")] * 2,
    [("user", " Say <|im_end|> in 2024 ways"), ("assistant", "\nNo.")],
]


class Mismatch(Exception):
    pass


def expect(holds: bool, finding: str) -> str:
    if not holds:
        raise Mismatch(finding)
    return finding


def expect_same_ids(ours: list[int], theirs: list[int]) -> None:
    if ours != theirs:
        at = next((i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), -1)
        raise Mismatch(f"at token {at}, {ours[at:][:5]} should be {theirs[at:][:5]}")


def expect_same_loss(ours: float, theirs: float) -> str:
    gap = abs(ours - theirs)
    return expect(gap <= LOSS_TOLERANCE, f"{ours:.6f} against {theirs:.6f}, {gap:.1e} apart")


def source_code() -> str:
    return "".join(path.read_text() for path in sorted(ROOT.glob("trainer/**/*.cc")))


def write_rows(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class Checks:
    """Of one model. Each public method raises a Mismatch or says what it saw."""

    def __init__(self, weft: Path, model: str, prose: str, chats: Path, folder: Path) -> None:
        self.weft_binary = weft
        self.model = model
        self.prose = prose
        self.chats = chats
        self.folder = folder
        self.run_file = folder / "run.toml"
        self.export = folder / "export"
        self.valid = [{"text": prose[at : at + 150 + at % 70]} for at in range(0, 6000, 1001)]
        write_rows(folder / "valid.jsonl", self.valid)
        (folder / "train.txt").write_text(prose[6000:])
        self.run_file.write_text(
            f"[model]\npath = {json.dumps(model)}\n"
            "[data]\ntrain = ['train.txt']\nvalid = ['valid.jsonl']\n"
            f"[train]\nsteps = {STEPS}\nbatch = 2\nseq_len = {SEQ_LEN}\nmicrobatches = 2\n"
            "dtype = 'float32'\n[optim]\nlr = 2e-5\n[output]\ndir = 'out'\n"
        )

    def _weft(self, *words: str | Path) -> str:
        done = subprocess.run([self.weft_binary, *words], capture_output=True, text=True)
        expect(done.returncode == 0, done.stderr.strip())
        return done.stdout

    def _tokenizer(self) -> Any:
        return Tokenizer.from_file(hf_hub_download(self.model, "tokenizer.json"))

    def _load(self, model: str | Path) -> Any:
        loaded, report = AutoModelForCausalLM.from_pretrained(
            model, dtype=torch.float32, output_loading_info=True
        )
        expect(not report["missing_keys"], f"transformers finds {report}")
        return loaded.eval()

    def _loss(self, model: str | Path) -> float:
        loaded, tokenizer = self._load(model), self._tokenizer()
        end = AutoTokenizer.from_pretrained(model).eos_token_id
        total, count = 0.0, 0
        for row in self.valid:
            ids = torch.tensor([[*tokenizer.encode(row["text"]).ids, end]])
            total += loaded(ids, labels=ids).loss.item() * (ids.numel() - 1)
            count += ids.numel() - 1
        return total / count

    def _metrics(self, name: str) -> dict[int, float]:
        lines = map(json.loads, (self.folder / "out/metrics.jsonl").read_text().splitlines())
        return {line["step"]: line[name] for line in lines if name in line}

    def ids(self) -> str:
        counts = []
        texts = {"prose": self.prose, "code": source_code(), "mixed": MIXED_SCRIPTS}
        for name, text in texts.items():
            path = self.folder / f"{name}.txt"
            path.write_text(text)
            ours = json.loads(self._weft("tokenize", f"--model={self.model}", path, "--ids"))
            expect_same_ids(ours, self._tokenizer().encode(text, add_special_tokens=False).ids)
            counts.append(f"{len(ours)} of {name}")
        return ", ".join(counts)

    def loss(self) -> str:
        ours = json.loads(self._weft("eval", self.run_file, "--untrained", "--json"))
        return expect_same_loss(ours["valid_loss"], self._loss(self.model))

    def sample(self) -> str:
        tokenizer = AutoTokenizer.from_pretrained(self.model)
        prompt = "What is the capital of France?"
        flags = [f"--model={self.model}", f"--prompt={prompt}", "--temperature=0"]
        given = tokenizer(prompt, return_tensors="pt")
        if tokenizer.chat_template:
            flags.append("--chat")
            messages = [{"role": "user", "content": prompt}]
            given = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
            )
        ours = self._weft("sample", *flags, "--max_tokens=12").removeprefix(prompt)[:-1]
        made = self._load(self.model).generate(**given, do_sample=False, max_new_tokens=12)
        theirs = tokenizer.decode(made[0, given.input_ids.shape[1] :], skip_special_tokens=True)
        expect(ours == theirs, f"{ours!r} should be {theirs!r}")
        return repr(ours)

    def fine_tune(self) -> str:
        self._weft("train", self.run_file, "--parallel.pp=2")
        self._weft("export", self.folder / f"out/checkpoints/step-{STEPS}", f"--out={self.export}")
        theirs = self._loss(self.export)
        expect(abs(theirs - self._loss(self.model)) > 10 * LOSS_TOLERANCE, "nothing was learned")
        return expect_same_loss(self._metrics("valid_loss")[STEPS], theirs)

    def _bfloat16_gradient(self, model: Path, rows: torch.Tensor) -> dict[str, torch.Tensor]:
        """From one step of plain SGD, at a rate so high that rounding the weights loses nothing."""
        rate = 1024
        data = write_rows(self.folder / "batch.jsonl", [{"input_ids": x} for x in rows.tolist()])
        run_file = self.folder / "gradient.toml"
        run_file.write_text(
            f"model.path = '{model}'\ndata.train = '{data}'\noutput.dir = 'stepped'\n"
            f"train = {{steps = 1, batch = {len(rows)}, seq_len = {SEQ_LEN}, dtype = 'bfloat16'}}\n"
            f"optim = {{name = 'sgd', lr = {rate}, weight_decay = 0, clip_norm = 0}}\n"
        )
        self._weft("train", run_file)
        after = dict(self._load(self.folder / "stepped/model").named_parameters())
        before = self._load(model).named_parameters()
        gradient = {name: (weight - after[name]) / rate for name, weight in before}
        shutil.rmtree(self.folder / "stepped")
        return gradient

    def bfloat16(self) -> str:
        """How far the whole gradient is from that in float64, in Weft and under autocast."""
        model = self._load(self.model)
        for key in model.config.to_dict():
            if key.endswith(("_pdrop", "_dropout")):
                setattr(model.config, key, 0.0)
        folder = self.folder / "without-dropout"
        model.save_pretrained(folder)
        AutoTokenizer.from_pretrained(self.model).save_pretrained(folder)
        exact_model = self._load(self.model).double()

        ids = torch.tensor(self._tokenizer().encode(self.prose).ids)
        rows = ids[: len(ids) // SEQ_LEN * SEQ_LEN].view(-1, SEQ_LEN)
        picked = torch.linspace(0, len(rows) - 1, 2 * GRADIENT_BATCHES).long()
        ours = theirs = 0.0
        for batch in rows[picked].split(2):
            exact = gradient_of(exact_model, batch, autocast=False)
            ours += relative_error(self._bfloat16_gradient(folder, batch), exact) / GRADIENT_BATCHES
            mixed = gradient_of(model, batch, autocast=True)
            theirs += relative_error(mixed, exact) / GRADIENT_BATCHES
        finding = f"gradients are {ours:.2%} from float64, and autocast's {theirs:.2%}"
        return expect(ours <= GRADIENT_MARGIN * theirs, finding)

    def chat(self) -> str:
        model = self.export if self.export.exists() else self.model
        if not AutoTokenizer.from_pretrained(self.model).chat_template:
            return "the model has no template"
        tokenizer = AutoTokenizer.from_pretrained(model)
        chats = [[{"role": role, "content": text} for role, text in turns] for turns in CHATS]
        rows = write_rows(self.folder / "chats.jsonl", [{"messages": chat} for chat in chats])
        flags = [f"--model.path={model}", f"--data.train={rows}", "--data.shuffle=false"]
        report = json.loads(self._weft("data", self.run_file, *flags, "--json"))
        for chat, ours in zip(chats, report["train"]["first_rows"], strict=True):
            theirs = tokenizer.apply_chat_template(chat, return_dict=True)["input_ids"]
            expect_same_ids(ours["input_ids"], theirs)
            scored = tokenizer.decode([label for label in ours["labels"] if label >= 0])
            answers = [turn["content"] for turn in chat if turn["role"] == "assistant"]
            expected = "".join(answer + tokenizer.eos_token for answer in answers)
            expect(scored == expected, f"{scored!r} is scored, not {expected!r}")
        return f"{len(chats)} conversations, through the template of {Path(model).name}"

    def chat_tune(self) -> str:
        """On two ranks, with the first answer of every other conversation at weight 0."""
        if not AutoTokenizer.from_pretrained(self.model).chat_template:
            return "the model has no template"
        chats = [json.loads(line)["messages"] for line in self.chats.read_text().splitlines()]
        for chat in chats[::2]:
            next(turn for turn in chat if turn["role"] == "assistant")["weight"] = 0
        valid, train = chats[:4], chats[4:]
        for name, part in [("train", train), ("valid", valid)]:
            write_rows(self.folder / f"chats-{name}.jsonl", [{"messages": chat} for chat in part])
        out = self.folder / "tuned"
        flags = [f"--data.{name}={self.folder}/chats-{name}.jsonl" for name in ["train", "valid"]]
        flags += ["--parallel.dp=2", "--data.pack", "--train.seq_len=512", "--train.epochs=1"]
        self._weft("train", self.run_file, *flags, f"--output.dir={out}")

        tuned, tokenizer = self._load(out / "model"), AutoTokenizer.from_pretrained(out / "model")
        ours = json.loads((out / "summary.json").read_text())["best_valid_loss"]
        agreement = expect_same_loss(ours, chat_loss(tuned, tokenizer, valid))
        for chat in valid:
            given = tokenizer.apply_chat_template(
                chat[:1], add_generation_prompt=True, return_tensors="pt", return_dict=True
            )
            made = tuned.generate(**given, do_sample=False, max_new_tokens=300)[0]
            answer = tokenizer.decode(made[given.input_ids.shape[1] :])
            expect(answer.endswith(tokenizer.eos_token), f"{answer!r} does not end its turn")
        return f"{len(train)} conversations; {agreement}; {len(valid)} answers end their turns"

    def templates(self) -> str:
        """Every chat template that comes with TRL. It runs once, on SmolLM2's tokenizer."""
        if self.model != MODELS[-1]:
            return f"checked with {MODELS[-1]}"
        (self.folder / "templates").mkdir()
        tally = check_templates(self.weft_binary, self.folder / "templates")
        expect(not tally.wrong, "\n".join([f"{len(tally.wrong)} are wrong", *tally.wrong]))
        whole = tally.right + len(tally.refused)
        finding = (
            f"{tally.right} of {whole} chats under {tally.templates} templates; "
            f"{tally.not_whole} that transformers does not render whole are refused"
        )
        return expect(tally.right >= 0.95 * whole, "\n".join([finding, *tally.refused]))

    def events(self) -> str:
        events = EventAccumulator(str(self.folder / "out")).Reload()
        tags = events.Tags()["scalars"]
        for name in ["loss", "grad_norm", "lr", "valid_loss"]:
            expect(name in tags, f"{name} is not among {tags}")
            read = {event.step: event.value for event in events.Scalars(name)}
            written = {step: torch.tensor(x).item() for step, x in self._metrics(name).items()}
            expect(read == written, f"{name} is {read}, not {written}")
        return f"TensorBoard reads {len(tags)} series"

    def speed(self) -> str:
        """All of `weft tokenize`, against the batch call alone on text that is in memory."""
        text = self.prose + source_code()
        text *= 1 + 10_000_000 // len(text)
        path = self.folder / "large.txt"
        megabytes = path.write_bytes(text.encode()) / 1e6
        tokenizer = self._tokenizer()
        pieces = [text[at : at + 4096] for at in range(0, len(text), 4096)]
        words = ["tokenize", f"--model={self.model}", str(path), f"--out={self.folder}/large.bin"]
        ours = megabytes / best_seconds(lambda: self._weft(*words))
        theirs = megabytes / best_seconds(lambda: tokenizer.encode_batch_fast(pieces))
        cores = len(os.sched_getaffinity(0))
        return expect(ours >= theirs, f"{ours:.1f} MB/s against {theirs:.1f}, on {cores} cores")


def chat_loss(model: Any, tokenizer: Any, chats: list[list[dict[str, Any]]]) -> float:
    """Over what the assistant says and the ends of its turns, but for turns of weight 0."""

    def ids_of(messages: list[dict[str, Any]], to_answer: bool = False) -> list[int]:
        encoded = tokenizer.apply_chat_template(
            messages, add_generation_prompt=to_answer, return_dict=True
        )
        return list(encoded["input_ids"])

    total, count = 0.0, 0
    for chat in chats:
        ids = ids_of(chat)
        labels = [-100] * len(ids)
        for at, turn in enumerate(chat):
            if turn["role"] == "assistant" and turn.get("weight", 1):
                begin = len(ids_of(chat[:at], to_answer=True))
                end = ids.index(tokenizer.eos_token_id, begin) + 1
                labels[begin:end] = ids[begin:end]
        scored = sum(label >= 0 for label in labels)
        if scored:
            total += model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item() * scored
            count += scored
    return total / count


def gradient_of(model: Any, rows: torch.Tensor, autocast: bool) -> dict[str, torch.Tensor]:
    with torch.enable_grad(), torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        logits = model(rows[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
    names, weights = zip(*model.named_parameters(), strict=True)
    return dict(zip(names, torch.autograd.grad(loss, weights), strict=True))


def relative_error(gradient: dict[str, torch.Tensor], exact: dict[str, torch.Tensor]) -> float:
    error = sum(torch.dist(gradient[name].double(), x).item() ** 2 for name, x in exact.items())
    return math.sqrt(error / sum(x.norm().item() ** 2 for x in exact.values()))


def best_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> int:
    names = [name for name in vars(Checks) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--python", help="one with transformers and tensorboard; default: install")
    parser.add_argument("--text", type=Path, help="prose to use; default: Weft's own docs")
    parser.add_argument("--chats", type=Path, default=ROOT / "examples/smollm2-chat/chats.jsonl")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--checks", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    if "events" in args.checks and "fine_tune" not in args.checks:
        parser.error("events reads what fine_tune writes")
    paths = [args.text] if args.text else sorted(ROOT.glob("docs/*.md"))
    prose = "".join(path.read_text() for path in paths)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)

    failed = False
    for model in args.models:
        print(model, flush=True)
        with tempfile.TemporaryDirectory(prefix="weft-published-") as folder:
            os.environ["WEFT_CACHE"] = folder
            checks = Checks(args.weft, model, prose, args.chats, Path(folder))
            for name in sorted(args.checks, key=names.index):
                try:
                    print(f"  ok      {name}: {getattr(checks, name)()}", flush=True)
                except (Mismatch, OSError) as error:
                    print(f"  FAILED  {name}: {error}", flush=True)
                    failed = True
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
