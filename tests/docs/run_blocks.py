"""Runs the commands and checks the code blocks of the README, CONTRIBUTING.md and docs/.

    sh        runs in a scratch folder that holds examples/ and the page's earlier files
    prototxt  must pass `doppio check`; a first line `# NAME.pbtxt` also saves it under that name
    c, cpp, cmake  must stand, but for white space, in a file that the tests compile
    python    is run by tests/python, and so stands only in docs/python.md
    text      is a formula, a layout or output, and is not run

A block that builds Doppio or takes minutes follows a comment `<!-- run by: WHAT -->`, which names
the script that runs it, and only has to name programs that exist.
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


def squeezed(text):
    return "".join(text.split())


def sources():
    files = [path for folder in ("examples", "tests") for path in (ROOT / folder).rglob("*")]
    return [squeezed(f.read_text()) for f in files if f.suffix in (".c", ".cc", ".h", ".txt")]


def run(script, folder):
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    return f"exit status {done.returncode}: {done.stderr}" if done.returncode else None


def fault_in_block(runner, language, text, folder, compiled):
    if runner:
        scripts = re.findall(r"(?<![\w/])(?:tools|benchmarks|\.ci)/[\w./]+\w", f"{runner} {text}")
        missing = [name for name in scripts if not (ROOT / name).exists()]
        return f"{missing} does not exist" if missing else None
    if language == "sh":
        return run(text, folder)
    if language == "prototxt":
        named = re.match(r"# (\w+\.pbtxt)\n", text)
        name = named[1] if named else "block.pbtxt"
        (folder / name).write_text(text)
        return run(f"doppio check {name}", folder)
    if language in ("c", "cpp", "cmake"):
        found = any(squeezed(text) in source for source in compiled)
        return None if found else "it is in no tested source"
    return None if language == "text" else f"the language {language!r} is not one that is checked"


def faults_in_page(page, folder, compiled):
    text = page.read_text()
    for block in BLOCK.finditer(text):
        if block[2] == "python" and page.name == "python.md":
            continue
        if fault := fault_in_block(*block.groups(), folder, compiled):
            yield f"{page}:{text.count(chr(10), 0, block.start()) + 1}: {fault}"
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", text)):
        if not (page.parent / target).exists():
            yield f"{page}: the link to {target} is broken"


def main(program, embedding_test):
    os.environ["PATH"] = f"{Path(program).parent}{os.pathsep}{os.environ['PATH']}"
    compiled = sources()
    pages = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]
    faults = []
    for page in pages:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            shutil.copytree(ROOT / "examples", folder / "examples")
            faults += faults_in_page(page, folder, compiled)
            if page.name == "writing-nets.md" and (fault := run(f'"{embedding_test}" >&2', folder)):
                faults.append(f"docs/embedding.md: {fault}")
    print(*faults, f"{len(pages)} pages, {len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
