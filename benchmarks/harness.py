"""What every benchmark shares: tables, progress and measuring in a fresh process."""

import importlib
import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Table:
    """Figures for the place in docs/performance.md that is marked with `name`."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


@dataclass
class Chart:
    """Lines, each a list of (x, y) under its label, for docs/`name`.png."""

    name: str
    x: str
    y: str
    lines: dict[str, Sequence[tuple[float, float]]]
    logarithmic: bool = False

    def draw(self) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(7, 3.2), layout="constrained")
        axes = figure.subplots()
        for label, points in self.lines.items():
            axes.plot(*zip(*points, strict=True), label=label, marker=".")
        axes.set(xlabel=self.x, ylabel=self.y, xscale="log" if self.logarithmic else "linear")
        axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(frameon=False, loc="outside upper center", ncols=len(self.lines))
        figure.savefig(ROOT / "docs" / f"{self.name}.png", dpi=110)


def progress(text: str) -> None:
    print(f"  {text}", file=sys.stderr, flush=True)


def command(function: Callable[..., Any], *args: Any) -> list[str]:
    """A command that calls a module-level `function` and prints its result as JSON."""
    call = json.dumps([function.__module__, function.__name__, args])
    return [sys.executable, "-m", "benchmarks.harness", call]


def isolated(function: Callable[..., Any], *args: Any, timeout: float = 900) -> Any:
    """Call `function` in a fresh interpreter. Arguments and result travel as JSON."""
    output = subprocess.check_output(command(function, *args), cwd=ROOT, timeout=timeout)
    return json.loads(output.splitlines()[-1])


if __name__ == "__main__":
    module, name, arguments = json.loads(sys.argv[1])
    print(json.dumps(getattr(importlib.import_module(module), name)(*arguments)), flush=True)
