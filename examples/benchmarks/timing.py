"""Timing and printing."""

import gc
import time


def once(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def side_by_side(functions, rounds=7, at_least=0.05):
    """Seconds a call of each: the best of `rounds` warm runs, each of enough calls to last `at_least` seconds.

    The functions take turns, so that a slow spell of the machine falls on all alike.
    """

    def run(function, calls):
        time.sleep(0.15)  # the threads of the library before this one go on spinning for a while
        function()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        return (time.perf_counter() - start) / calls

    gc.collect()
    counts = [max(1, round(at_least / run(function, 1))) for function in functions]
    return list(map(min, zip(*(list(map(run, functions, counts)) for _ in range(rounds)), strict=True)))


def figure(x):
    return x if isinstance(x, str) else f"{x:,.0f}" if x >= 100 else f"{x:.3g}"


def table(title, header, rows):
    """Print a Markdown table row by row, and return the rows."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    kept = []
    for row in rows:
        print(f"| {' | '.join(map(figure, row))} |", flush=True)
        kept.append(row)
    return kept
