"""Runs one benchmark, or the consistency checker, and writes its tables into the page that has a place for them.

That page has `<!-- name -->` and `<!-- end -->` around them. The machine is stated once, by `speed`. Any other
benchmark adds only the versions that it has besides.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "docs" / "performance.md", ROOT / "benchmarks" / "README.md", ROOT / "docs" / "chaos.md"]
MACHINE = re.compile(r"^\w+ \w+, \d+ cores.*", re.M)  # As `harness.describe` prints it.


def block(name):
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.S)


def page_with(name):
    for page in PAGES:
        if block(name).search(page.read_text()):
            return page
    sys.exit(f"No page has a place for {name}.")


def write(name, text):
    page = page_with(name)
    page.write_text(block(name).sub(lambda _: f"\n{text}\n\n", page.read_text(), count=1))


def parts_of(machine):
    return [part for part in re.split(r"[,;] ", machine.strip().rstrip(".")) if not part.startswith("load ")]


def publish(name, output):
    paragraphs = [table.strip() for table in re.findall(r"(?:^\|.*\n)+", output, re.M)]
    parts = [part for machine in MACHINE.findall(output)[:1] for part in parts_of(machine)]
    if name == "speed":
        write("machine", ", ".join(parts) + ".")
    stated = parts_of(block("machine").search(page_with("machine").read_text())[0])
    if besides := [part for part in parts if part not in stated]:
        paragraphs.append(f"With {', '.join(besides)}.")
    write(name, "\n\n".join(paragraphs))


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
