"""Runs clang-tidy on the sources that the named files affect. tools/lint calls it.

A source is skipped if it has passed before with the same headers, flags and configuration.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent


def flags_in_build(build: Path) -> dict[Path, list[str]]:
    """Returns the flags that decide how each of the build's sources is parsed."""
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags[Path(entry["file"]).resolve()] = [
            word
            for before, word in zip(words, words[1:], strict=False)
            if word.startswith(("-D", "-I", "-isystem", "-include", "-std="))
            or before in ("-isystem", "-include")
        ]
    return flags


def flags_outside_build(source: Path, build: Path, nanobind: Path) -> list[str]:
    flags = ["-std=c++20", f"-I{ROOT}", f"-I{ROOT}/core/include"]
    if source.parent.name == "windows":
        flags += ["--target=x86_64-w64-mingw32", "-DNOMINMAX", "-DWIN32_LEAN_AND_MEAN"]
    if source.is_relative_to(ROOT / "python"):
        patterns = ("include/python3*", "lib/python3*/site-packages/n*/**/include")
        folders = [folder for pattern in patterns for folder in sorted(nanobind.glob(pattern))]
        flags += [f"-isystem{folder}" for folder in [*folders, build.resolve() / "generated"]]
    # Debian's place for mpi.h, which the default build does not look for.
    flags += [f"-isystem{folder}" for folder in Path("/usr/include").glob("*/mpi")]
    return [*flags, "-DOMPI_SKIP_MPICXX"]


def files_read(source: Path, flags: list[str]) -> list[Path] | None:
    """Returns the source and all that it includes, or None if a header is missing."""
    command = ["clang-19", "-M", "-MT", "rule", *flags, str(source)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        return None
    return [Path(name) for name in shlex.split(result.stdout.replace("\\\n", ""))[1:]]


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder with compile_commands.json")
    parser.add_argument("passed", type=Path, help="a folder that remembers what has passed")
    parser.add_argument("nanobind", type=Path, help="a conda environment with nanobind and NumPy")
    parser.add_argument("files", type=Path, nargs="+", help="sources and headers")
    arguments = parser.parse_args()
    arguments.passed.mkdir(parents=True, exist_ok=True)
    named = {file.resolve() for file in arguments.files}
    built = flags_in_build(arguments.build)
    version = subprocess.check_output([TIDY, "--version"], text=True)

    def passes(source: Path) -> bool:
        flags = built.get(source) or flags_outside_build(
            source, arguments.build, arguments.nanobind
        )
        read = files_read(source, flags)
        if read is None:
            print(f"{source}: not checked, because a header is missing", flush=True)
            return source not in built
        if named.isdisjoint(read):
            return True
        facts = [version, *flags, *map(digest, [ROOT / ".clang-tidy", *read])]
        key = "\n".join(facts).replace(str(ROOT), "")
        stamp = arguments.passed / hashlib.sha256(key.encode()).hexdigest()
        if stamp.exists():
            return True
        command = [TIDY, "--quiet", str(source), "--", "-w", *flags]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
            return False
        stamp.touch()
        return True

    sources = {file for file in named if file.suffix == ".cc"}
    if sources != named:  # Any source may include a named header.
        sources |= {file for file in built if not file.is_relative_to(arguments.build.resolve())}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, sorted(sources)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
