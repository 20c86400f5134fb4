"""Kills `doppio run` during Save, and checks each time that the old or the new checkpoint is
whole."""

import argparse
import collections
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZE = 4_000_000
KILLS = 200 if "DOPPIO_SOAK" in os.environ else 6


def write_nets(folder: Path, db_type: str, value: int) -> None:
    where = f'arg {{ name: "db" s: "checkpoint" }} arg {{ name: "db_type" s: "{db_type}" }}'
    (folder / "save.pbtxt").write_text(
        f'op {{ type: "ConstantFill" output: "w" arg {{ name: "shape" ints: {SIZE} }}'
        f' arg {{ name: "value" f: {value} }} }} op {{ type: "Save" input: "w" {where} }}'
    )
    (folder / "load.pbtxt").write_text(f'op {{ type: "Load" output: "w" {where} }}')


def is_all(summary: str, value: int) -> bool:
    return f"float[{SIZE}]" in summary and f"min {value}, max {value}," in summary


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("doppio", type=Path, help="the program")
    parser.add_argument("--kills", type=int, default=KILLS, help="in all, over both formats")
    arguments = parser.parse_args()
    run = [str(arguments.doppio.resolve()), "run"]
    chance = random.Random(1)
    outcomes: collections.Counter[str] = collections.Counter()
    for db_type in ("minidb", "safetensors"):
        with tempfile.TemporaryDirectory() as scratch:
            folder, old, new, kills = Path(scratch), 0, 0, 0
            write_nets(folder, db_type, old)
            start = time.monotonic()
            subprocess.run([*run, "save.pbtxt"], cwd=folder, check=True)
            duration = time.monotonic() - start
            while kills < arguments.kills // 2:
                new += 1
                write_nets(folder, db_type, new)
                saver = subprocess.Popen([*run, "save.pbtxt"], cwd=folder)
                time.sleep(chance.uniform(0.2, 1.1) * duration)
                saver.kill()
                killed = saver.wait() != 0
                summary = subprocess.run(
                    [*run, "load.pbtxt"], cwd=folder, capture_output=True, text=True, check=False
                ).stdout
                outcome = (
                    "new" if is_all(summary, new) else "old" if is_all(summary, old) else "broken"
                )
                old = new if outcome == "new" else old
                if killed or outcome == "broken":
                    kills += 1
                    outcomes[outcome] += 1
            outcomes["files left aside"] += len(list(folder.iterdir())) - 3
    print(
        ", ".join(f"{outcomes[key]} {key}" for key in ("old", "new", "broken", "files left aside"))
    )
    return 1 if outcomes["broken"] else 0


if __name__ == "__main__":
    sys.exit(main())
