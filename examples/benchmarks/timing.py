"""Timing and printing."""

import gc
import time


def once(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def best(function, repeats=7, at_least=0.05):
    """Seconds a call: the best of `repeats` warm runs, each of enough calls to last `at_least` seconds."""
    time.sleep(0.3)  # the threads of the library before this one go on spinning for a while
    function()
    calls = max(1, round(at_least / once(function)))
    gc.collect()

    def run():
        for _ in range(calls):
            function()

    return min(once(run) for _ in range(repeats)) / calls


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
