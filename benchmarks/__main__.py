"""Run the benchmarks: each `bench_NAME.py` here has a `run(quick)` that yields tables."""

import argparse
import importlib
import re
import sys
import time

from benchmarks.harness import ROOT, Chart, Table

PAGE = ROOT / "docs" / "performance.md"


def publish(table: Table) -> None:
    place = rf"(<!-- {table.name} -->\n).*?(<!-- end -->)"
    text, found = re.subn(
        place, lambda m: m[1] + table.markdown() + m[2], PAGE.read_text(), flags=re.DOTALL
    )
    if not found:
        sys.exit(f"{PAGE} has no <!-- {table.name} --> ... <!-- end -->")
    PAGE.write_text(text)


def main() -> None:
    known = sorted(p.stem.removeprefix("bench_") for p in ROOT.glob("benchmarks/bench_*.py"))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="small sizes and short runs")
    mode.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    names = options.names or known
    if unknown := set(names) - set(known):
        parser.error(f"no benchmark named {', '.join(sorted(unknown))}")

    for number, name in enumerate(names, 1):
        print(f"[{number}/{len(names)}] {name}", file=sys.stderr, flush=True)
        started = time.monotonic()
        for table in importlib.import_module(f"benchmarks.bench_{name}").run(options.quick):
            if isinstance(table, Chart):
                if options.write:
                    table.draw()
                continue
            print(f"\n{table.name}\n\n{table.markdown()}", flush=True)
            if options.write:
                publish(table)
        print(f"  took {time.monotonic() - started:.0f} s", file=sys.stderr)


main()
