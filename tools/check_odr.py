"""Finds names that two C++ files both define, where neither compiler nor linker would object.

usage: check_odr.py FILE...

Two types, inline functions or inline variables of one name break the one-definition rule. The
linker says nothing and keeps either one, and optimised builds often hide the fault by inlining.
Private functions of one name in two sources of a folder become overloads when the sources are
compiled together, so a call in one file may reach the other's.

This reads the text without compiling it, and relies on the code being formatted by clang-format.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

NOT_CODE = re.compile(
    r"""R"(\w*)\(.*?\)\1"         # raw string
    | "(?:\\.|[^"\\\n])*"         # string
    | (?<![0-9A-Fa-f])'(?:\\.|[^'\\\n])+'  # character, but not the separator in 1'000
    | //[^\n]* | /\*.*?\*/        # comment
    | ^\#(?:\\\n|[^\n])*          # preprocessor line
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
ATTRIBUTE = re.compile(r"\[\[.*?\]\]|alignas\([^)]*\)")
NAMESPACE = re.compile(r"(inline )?namespace ?(?P<name>[\w: ]*)$")
TEMPLATE = r"(?:template <.*> )?"
TYPE = re.compile(
    TEMPLATE + r"(?:struct|class|union|enum class|enum) (?P<name>[\w:]+)(?: final)?(?: : .*)?$"
)
FUNCTION = re.compile(r"[^(=]*?(?P<name>[\w:~]+|operator\S+?)\((?P<parameters>.*)\)[^()]*$")
VARIABLE = re.compile(r"inline [^(=]*?(?P<name>\w+)(?:\[\w*\])?(?: =.*)?$")


def declarations(code: str) -> Iterator[tuple[list[str], str, bool]]:
    """Yields (namespaces, head, has a body) for each declaration at namespace scope."""
    namespaces: list[str] = []
    depth = 0  # Of the braces that are not a namespace's.
    pieces = re.split(r"([{};])", NOT_CODE.sub(" ", code).replace("= {}", ""))
    for text, mark in zip(pieces[::2], pieces[1::2], strict=False):
        head = " ".join(ATTRIBUTE.sub("", text).split())
        if depth > 0:
            depth += {"{": 1, "}": -1, ";": 0}[mark]
        elif mark == "}":
            namespaces.pop()
        elif mark == "{" and (namespace := NAMESPACE.match(head)):
            namespaces.append(namespace["name"].replace("inline ", ""))
        else:
            yield namespaces, head, mark == "{"
            depth = int(mark == "{")


def defined_name(head: str, has_body: bool) -> str | None:
    """A function's name comes with its parameters' types, which tell overloads apart."""
    if has_body and (found := TYPE.match(head)):
        return found["name"]
    if found := VARIABLE.match(head):
        return found["name"]
    specifiers = set(head.partition("(")[0].split())
    is_inline = specifiers & {"inline", "constexpr", "template"} and "static" not in specifiers
    if has_body and is_inline and (found := FUNCTION.match(head)):
        types = re.sub(r" \w+(?: = [^,]*)?(?=,|$)", "", found["parameters"].strip())
        return f"{found['name']}({types})"
    return None


def private_function(head: str, has_body: bool) -> str | None:
    """Capitals are macros, such as TEST."""
    found = FUNCTION.match(head) if has_body else None
    return found["name"] if found and not found["name"].isupper() else None


def main() -> int:
    files_defining: dict[str, set[str]] = defaultdict(set)
    for path in sys.argv[1:]:
        code = Path(path).read_text(encoding="utf-8")
        is_joined = path.endswith(".cc") and not path.startswith("examples") and "HWY_" not in code
        for namespaces, head, has_body in declarations(code):
            is_anonymous = "" in namespaces
            if not is_anonymous and (name := defined_name(head, has_body)):
                files_defining["::".join([*namespaces, name])].add(path)
            elif is_anonymous and is_joined and (name := private_function(head, has_body)):
                kind = "tests" if path.endswith("_test.cc") else "sources"
                files_defining[f"{name}, in the {kind} of {Path(path).parent},"].add(path)
    clashes = {name: files for name, files in files_defining.items() if len(files) > 1}
    for name, files in sorted(clashes.items()):
        print(f"{name} is defined in {' and '.join(sorted(files))}; rename one")
    return 1 if clashes else 0


if __name__ == "__main__":
    sys.exit(main())
