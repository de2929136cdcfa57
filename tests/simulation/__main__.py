"""
Runs many seeds, on every core:

    python -m tests.simulation COUNT [FIRST]

With a COUNT of 1 it prints the story of that seed's run.
"""

import sys
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.scenario import run


def failure(seed):
    try:
        run(seed)
    except AssertionError as error:
        return str(error)[str(error).rindex(f"seed {seed}: ") :]
    return None


def main(count, first=0):
    if count == 1:
        print("\n".join(run(first).story))
        return 0
    failed = 0
    with ProcessPoolExecutor() as pool:
        for text in filter(None, pool.map(failure, range(first, first + count), chunksize=10)):
            failed += 1
            print(text[:2000], flush=True)
    print(f"{count - failed} of {count} seeds passed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:] or ["20000"])))
