"""Runs clang-tidy on each unit of a build, unless it has passed before with the same content, headers and rules."""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(sys.argv[1]).resolve()
PASSED = Path(os.environ.get("GPUVET_CACHE", BUILD)) / "tidy"
RULES = subprocess.check_output(["clang-tidy", "--version"]) + b"".join(
    Path(name).read_bytes() for name in (".clang-tidy", "CMakeLists.txt", __file__)
)


def passes(unit: Path) -> bool:
    rule = subprocess.check_output(["g++", "-std=c++20", "-Isrc", "-MM", unit], text=True)
    paths = rule.replace("\\\n", "").partition(":")[2].split()
    mark = PASSED / hashlib.sha256(RULES + b"".join(Path(path).read_bytes() for path in paths)).hexdigest()
    if mark.exists():
        return True
    # The analyser spends minutes inside the test frameworks' macros.
    options = ["--checks=-clang-analyzer-*"] if "tests" in Path(os.path.relpath(unit)).parts else []
    if unit.parent.name == "Unity":
        # Only under this name does the analyser look into the source files that a unit includes.
        batch = unit.with_name(f"UnifiedSource-{unit.name}")
        batch.write_text("".join(f"{line} // NOLINT\n" for line in unit.read_text().splitlines() if line))
        unit = batch
    result = subprocess.run(
        ["clang-tidy", "-p", BUILD, "--quiet", "--config-file=.clang-tidy", *options, unit],
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        print(result.stdout, result.stderr, file=sys.stderr, flush=True)
        return False
    mark.touch()
    return True


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    units = {Path(entry["file"]) for entry in json.loads((BUILD / "compile_commands.json").read_text())}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return int(not all(list(pool.map(passes, sorted(units - {BUILD / "builtin_rules.cpp"})))))


if __name__ == "__main__":
    sys.exit(main())
