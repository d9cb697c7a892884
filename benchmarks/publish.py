"""Runs one benchmark, or the consistency checker, and writes its tables into the manual.

A page has `<!-- name -->` and `<!-- end -->` around them. The machine is stated once, by `speed`. Any other benchmark
adds only the versions that it has besides.
"""

import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
PERFORMANCE = DOCS / "performance.md"
MACHINE = re.compile(r"^\w+ \w+, \d+ cores.*", re.M)  # As `harness.describe` prints it.


def block(name):
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.S)


def write(page, name, text):
    updated, found = block(name).subn(lambda _: f"\n{text}\n\n", page.read_text(), count=1)
    if not found:
        sys.exit(f"{page.name} has no place for {name}.")
    page.write_text(updated)


def parts_of(machine):
    return [part for part in re.split(r"[,;] ", machine.strip().rstrip(".")) if not part.startswith("load ")]


def publish(name, output):
    paragraphs = [table.strip() for table in re.findall(r"(?:^\|.*\n)+", output, re.M)]
    parts = [part for machine in MACHINE.findall(output)[:1] for part in parts_of(machine)]
    if name == "speed":
        write(PERFORMANCE, "machine", ", ".join(parts) + ".")
    stated = parts_of(block("machine").search(PERFORMANCE.read_text())[0])
    if besides := [part for part in parts if part not in stated]:
        paragraphs.append(f"With {', '.join(besides)}.")
    write(DOCS / "chaos.md" if name == "chaos" else PERFORMANCE, name, "\n\n".join(paragraphs))


def main(name):
    module, lines = "tests.chaos" if name == "chaos" else f"benchmarks.{name}", []
    with subprocess.Popen([sys.executable, "-u", "-m", module], stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode:
        sys.exit(process.returncode)
    publish(name, "".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
