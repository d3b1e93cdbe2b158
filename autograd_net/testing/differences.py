"""Judging claimed derivatives by finite differences that know their own error.

Central differences are taken on a ladder of steps. Each window of four rungs gives an extrapolated slope, and an
error made of how much that slope still moves, what rounding can do, and how far the two sides disagree. No step is
assumed to be right: a claim stands if some precise window bears it out, and falls only if windows that agree with
each other rule it out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_RATIO = 3.3  # not a power of two, so that rounded values do not look exact
_FIRST_STEP = 4e-3
_SHORTEST_STEP = 2e-14  # still many units in the last place
_PAST_FLOAT32 = 2e-7  # a step that shows even if the function rounds its input to float32

AGREES, KINK, ZERO, UNKNOWN, WRONG = range(5)


class Line(NamedTuple):
    """Some scalar functions of a step `t`. A step of 1 is about the size of the input."""

    change: Callable[[float], tuple[np.ndarray, np.ndarray]]  # f(t) - f(0), and what rounding can do to that
    reach: float  # step that moves the input by at least its own size, and by at least 1
    precision: float  # of the claims, relative to their size
    dust: float  # what rounding can leave of a claim that should be zero


class Verdict(NamedTuple):
    """For each function: one of the five findings, and the best numerical slope with its error."""

    finding: np.ndarray
    slope: np.ndarray
    error: np.ndarray
    on_a_jump: bool  # of any of them, at the point or very near it


class _Windows:
    """Arrays with a row a window, from the longest steps to the shortest."""

    def __init__(self, steps: np.ndarray, right: np.ndarray, left: np.ndarray, noise: np.ndarray) -> None:
        def of_window(rungs: np.ndarray, combine: np.ufunc) -> np.ndarray:
            return combine.reduce([rungs[k : len(rungs) - 3 + k] for k in range(4)])

        h = steps[:, None]
        central, spread = (right - left) / (2 * h), (right + left) / h
        slopes = (_RATIO**2 * central[1:] - central[:-1]) / (_RATIO**2 - 1)
        jumps = (_RATIO * spread[1:] - spread[:-1]) / (_RATIO - 1)  # right slope minus left; zero where smooth
        self.steps, self.slope, self.jump = h[:-3], slopes[1:-1], jumps[2:]
        self.rounding = rounding = 2 * of_window(noise / h, np.maximum)
        self.drift = np.maximum(abs(slopes[:-2] - self.slope), abs(slopes[2:] - self.slope)) + rounding
        self.error = self.drift + abs(self.jump)
        self.jump_drift = abs(jumps[1:-1] - self.jump) + rounding
        self.steepness = of_window(np.maximum(abs(right), abs(left)) / h, np.maximum)
        self.flat = self.steepness == 0
        # A change that the shortest steps still make, and not on both sides alike, is a jump at the point itself.
        lopsided = (h < 1e-10) & (abs(right + left) > 1000 * noise)
        self.leap = np.where(lopsided, abs(right + left), 0).max(0)
        # One that stays the same while the steps shrink is a jump somewhere within them.
        level = abs(right[:-3] - right[3:]) + abs(left[:-3] - left[3:]) < 0.1 * (abs(right[3:]) + abs(left[3:]))
        self.plateau = (level & (abs(right[3:] + left[3:]) > 1000 * noise[3:])).any(1)


class _Ladder:
    def __init__(self, line: Line) -> None:
        self.line = line
        self._rungs: dict[int, tuple[np.ndarray, ...]] = {}

    def windows(self, first: int, last: int, floor: np.ndarray | float) -> _Windows:
        numbers = range(first, last + 1)
        for k in numbers:
            if k not in self._rungs:
                (right, a), (left, b) = (self.line.change(sign * _FIRST_STEP / _RATIO**k) for sign in (1, -1))
                self._rungs[k] = right, left, np.maximum(a, b)
        right, left, noise = map(np.array, zip(*(self._rungs[k] for k in numbers), strict=True))
        windows = _Windows(_FIRST_STEP / _RATIO ** np.array(numbers, float), right, left, noise + floor)
        # A function that does not move may have been rounded flat, as 1 - tanh(x) is, from values seen further off.
        near = _FIRST_STEP / _RATIO ** np.array(numbers, float)[:, None] <= 4 * self.line.reach
        further = np.where(near & np.isfinite(noise), noise, 0).max(0)
        windows.error = windows.error + np.where(windows.flat, 2 * further / windows.steps, 0)
        return windows


def _rung(step: float) -> int:
    return round(np.log(_FIRST_STEP / step) / np.log(_RATIO))


def judge(line: Line, claims: np.ndarray, noise: Callable[[], np.ndarray | float]) -> Verdict:
    """`noise` gives rounding errors that the function's values do not show. It is asked only before condemning."""
    ladder = _Ladder(line)
    with np.errstate(all="ignore"):
        still: np.ndarray | bool = False
        undefined = np.isnan(line.change(0.0)[0])
        # Most claims are settled by one window; a kink close by takes a few shorter steps.
        for last in (3, 7, 12):
            windows = ladder.windows(0, last, 0)
            resting = windows.flat[0] & (abs(claims) <= line.dust)
            if resting.any() and still is False:
                still = resting & (line.change(0.37 * line.reach)[0] == 0) & (line.change(-0.41 * line.reach)[0] == 0)
            verdict, precise = _weigh(windows, claims, line)
            if (precise | still | undefined | (verdict.finding == KINK)).all():
                return verdict._replace(finding=np.where(still, ZERO, verdict.finding))
        # Far outside its usual range a function may be very slow, so go there only while rounding hides the slope.
        for longest in (4, 1e3, 1e6, 1e9):
            top, bottom = _rung(line.reach * longest), _rung(_SHORTEST_STEP)
            windows = ladder.windows(top, bottom, 0)
            verdict, precise = _weigh(windows, claims, line)
            hidden = (windows.rounding[0] > 1e-6 * windows.steepness[0]) & (verdict.finding != WRONG)
            if not (hidden & ~precise & ~np.asarray(still)).any():
                break
        if (verdict.finding == WRONG).any():
            verdict, _ = _weigh(ladder.windows(top, bottom, noise()), claims, line)
        return verdict._replace(finding=np.where(still, ZERO, verdict.finding))


def suspicion(line: Line, claims: np.ndarray) -> float:
    """How many errors the worst claim is off at the first steps. It is cheap, and no verdict."""
    with np.errstate(all="ignore"):
        windows = _Ladder(line).windows(0, 3, 0)
        return float(
            np.nan_to_num(abs(windows.slope - claims) / (windows.error + line.dust), nan=0).max()
            if np.isfinite(claims).all()
            else np.inf
        )


def _weigh(w: _Windows, claims: np.ndarray, line: Line) -> tuple[Verdict, np.ndarray]:
    """The verdict, and where it is so precise that more windows could add nothing."""
    miss = abs(w.slope - claims)
    allowance = line.dust + line.precision * np.maximum(abs(w.slope), np.where(np.isfinite(claims), abs(claims), 0))
    fits = miss <= 3 * w.error + allowance
    settled = (w.error <= 0.02 * w.steepness) & ~w.flat  # the steps are short enough for the function to look straight
    exact = fits & settled & (w.error <= max(1e-6, line.precision) * w.steepness)

    # Flatness at very short steps may be rounding inside the function.
    usable = settled | (w.flat & (w.steps >= 1e-5) & (w.steps <= line.reach))
    against = usable & ~(miss <= 10 * w.error + 10 * allowance)
    against[:-1] &= against[1:] & (abs(w.slope[:-1] - w.slope[1:]) <= w.error[:-1] + w.error[1:])
    against[-1] = False
    # A window is overruled by one with shorter steps that fits the claim and could have seen the difference.
    telling = settled | (w.flat & (w.steps >= _PAST_FLOAT32))
    sharpest_fit = np.minimum.accumulate(np.where(fits & telling, w.error, np.inf)[::-1])[::-1]
    against &= ~(w.leap > 1e-6 * abs(w.slope))
    against &= ~(sharpest_fit < miss / 6)
    against &= ~(w.flat & (fits & settled).any(0) & (w.steps < 1e-2))
    # Very short steps move some terms of a sum and not others, so any longer ones that fit overrule them.
    against &= ~((w.steps < _PAST_FLOAT32) & (np.where(fits & settled, w.error, np.inf).min(0) < miss / 6))
    # Long steps see the trend of a staircase or a ripple, not its slope; shorter ones must not contradict them.
    for k in np.flatnonzero(against.any(1)):
        against[k] &= ~(
            (abs(w.slope[k:] - w.slope[k]) > 10 * (w.error[k:] + w.error[k])) & (w.steps[k:] >= _PAST_FLOAT32)
        ).any(0)

    sided = (abs(w.jump) > 100 * (w.jump_drift + w.drift)) & (miss <= abs(w.jump) * 0.501 + 3 * w.drift)
    wrong = (against & (miss <= 6 * np.where(exact, w.error, np.inf).min(0))).any(0)
    finding = np.select(
        [
            wrong,
            (fits & settled).any(0),
            sided[-2:].any(0) | sided.any(0) & ~usable.any(0),
            (fits & usable).any(0) & (abs(claims) <= line.dust),
        ],
        [WRONG, AGREES, KINK, ZERO],
        UNKNOWN,
    )
    best = np.where(np.where(wrong, against, usable), w.error, np.inf).argmin(0), np.arange(len(claims))
    return Verdict(
        finding, w.slope[best], w.error[best], bool(w.plateau[w.steps[:, 0] < 1e-6 * line.reach].any())
    ), exact.any(0)
