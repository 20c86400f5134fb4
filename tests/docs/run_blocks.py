"""Runs the commands and checks the code blocks and links of the README, docs/ and their like.

Usage: run_blocks.py PROGRAM EMBEDDING_EXAMPLES [PAGE...]

    sh        runs in the page's shell, which starts in a scratch folder that holds examples/
    prototxt  must pass `doppio check`; a first line `# NAME.pbtxt` also saves it under that name
    c, cpp, cmake  must be found, apart from white space, in a file that the tests compile
    python    is run by tests/python if it is in docs/python.md, and else needs `run by`
    text      is a formula, a layout or output, and is not run

A block that builds Doppio, takes minutes or needs other software follows a comment
`<!-- run by: WHAT -->`, which names the script that runs it. Here it only has to name scripts that
exist.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(
    r"(?:<!-- run by: (.+?) -->\n+)?^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL
)
# The tests of embedding_test.cc that run among the files which each page leaves.
CPP_TESTS = {
    "README.md": "ReadmeTest.*",
    "walkthrough.md": "WalkthroughTest.*",
    "writing-nets.md": "-ReadmeTest.*:WalkthroughTest.*",
}


class Shell:
    """Runs a page's blocks as a reader would: variables and the current folder carry over."""

    def __init__(self, scratch, *programs):
        self.folder = Path(scratch)
        shutil.copytree(ROOT / "examples", self.folder / "examples")
        path = [*(str(Path(p).absolute().parent) for p in programs), os.environ["PATH"]]
        self.variables = {**os.environ, "PATH": os.pathsep.join(path)}

    def run(self, script):
        """Returns the fault, if the script fails."""
        with tempfile.NamedTemporaryFile() as state:
            done = subprocess.run(
                ["bash", "-aeo", "pipefail", "-c", f"{script}\nenv -0 > '{state.name}'"],
                cwd=self.folder,
                env=self.variables,
                capture_output=True,
                text=True,
                check=False,
            )
            if done.returncode:
                return f"exit status {done.returncode}: {done.stderr}"
            entries = os.fsdecode(state.read()).split("\0")[:-1]
        self.variables.update(entry.split("=", 1) for entry in entries)
        self.folder = Path(self.variables["PWD"])
        return None

    def save(self, text, default_name=None):
        """Writes a block to the file that its first line names, and returns that name."""
        named = re.match(r"# (\w+\.\w+)\n", text)
        name = named[1] if named else default_name
        (self.folder / name).write_text(text)
        return name


def squeezed(text):
    return "".join(text.split())


def sources():
    files = [path for folder in ("examples", "tests") for path in (ROOT / folder).rglob("*")]
    return [squeezed(f.read_text()) for f in files if f.suffix in (".c", ".cc", ".h", ".txt")]


def fault_in_block(runner, language, text, shell, compiled):
    if runner:
        script = r"(?<![\w/])(?:tools|tests|benchmarks|\.ci)/[\w./]+\w"
        missing = [n for n in re.findall(script, f"{runner} {text}") if not (ROOT / n).exists()]
        return f"{missing} does not exist" if missing else None
    if language == "sh":
        return shell.run(text)
    if language == "prototxt":
        return shell.run(f"doppio check {shell.save(text, 'block.pbtxt')}")
    if language in ("c", "cpp", "cmake"):
        found = any(squeezed(text) in source for source in compiled)
        return None if found else "it is in no tested source"
    return None if language == "text" else f"the language {language!r} is not one that is checked"


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def faults_in_page(page, shell, compiled):
    text = page.read_text()
    for block in BLOCK.finditer(text):
        if block[2] == "python" and page.name == "python.md":
            continue
        if fault := fault_in_block(*block.groups(), shell, compiled):
            yield f"{page}:{text.count(chr(10), 0, block.start()) + 1}: {fault}"
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", text))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / path if path else page
        if not target.exists():
            yield f"{page}: the link to {path} is broken"
        elif anchor and anchor not in anchors(target):
            yield f"{page}: {target.name} has no heading #{anchor}"


def main(program, embedding_examples, *chosen):
    compiled = sources()
    pages = [*map(Path, chosen)] or [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]
    faults = []
    for page in pages:
        with tempfile.TemporaryDirectory() as scratch:
            shell = Shell(scratch, program)
            faults += faults_in_page(page, shell, compiled)
            if tests := CPP_TESTS.get(page.name):
                command = f"'{Path(embedding_examples).absolute()}' '--gtest_filter={tests}' >&2"
                if fault := shell.run(command):
                    faults.append(f"tests/docs/embedding_test.cc, after {page.name}: {fault}")
    print(*faults, f"{len(pages)} pages, {len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
