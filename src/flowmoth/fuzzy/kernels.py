"""TSK+ firing strengths of crisp rows, and their gradient, compiled.

Rows run along the last axis of every array, so that the inner loops use vector instructions.
Strengths are kept as logarithms: far from every rule they would all underflow to zero.
"""

import math

import numpy as np

from flowmoth.core.jit import kernel
from flowmoth.fuzzy.sets import AT_LEAST, MEMBER, MIN_CLOSENESS, OFFSET, TRIANGLE

_BLOCK = 512
_LN2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(11, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(15, 0, -2))
_ROUNDER = 1.5 * 2**52
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


# A call to the C library's exp or log keeps a loop from being vectorised, and these two are most
# of the work. Both are good to 1e-13.
@kernel(error_model="numpy", forceinline=True)
def _exp_of_minus(x: float) -> float:
    """exp(-x) for x >= 0."""
    x = min(x, 50.0)
    shifted = _ROUNDER - x * (1 / _LN2)
    rest = -x - (shifted - _ROUNDER) * _LN2
    total = 0.0
    for coefficient in _EXP_SERIES:
        total = total * rest + coefficient
    return total * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


@kernel(error_model="numpy", forceinline=True)
def _log(x: float) -> float:
    """log(x) for a positive x that is not subnormal."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    total = 0.0
    for coefficient in _ATANH_SERIES:
        total = total * (ratio * ratio) + coefficient
    return total * ratio + float(np.int32(exponent)) * _LN2


@kernel(error_model="numpy", forceinline=True)
def _log_similarity(closeness: float, exponent: float) -> float:
    damped = max(closeness, MIN_CLOSENESS) / (1 + _exp_of_minus(abs(exponent)))
    return _log(damped) - max(exponent, 0.0)


@kernel(error_model="numpy")
def _log_degrees(values: np.ndarray, kind: int, shape: np.ndarray, out: np.ndarray) -> None:
    left, peak, right, sharpness, if_missing = shape[0], shape[1], shape[2], shape[3], shape[4]
    if kind == TRIANGLE:
        centre = (left + peak + right) / 3
        for row in range(len(values)):
            x = values[row]
            closeness = 1 - (abs(x - left) + abs(x - peak) + abs(x - right)) * (1 / 3)
            out[row] = _log_similarity(closeness, sharpness * abs(x - centre) - OFFSET)
    elif kind == MEMBER:
        for row in range(len(values)):
            out[row] = 0.0 if values[row] == 1 else -sharpness
    else:
        side = 1.0 if kind == AT_LEAST else -1.0
        for row in range(len(values)):
            shortfall = max(side * (left - values[row]), 0.0)
            out[row] = _log_similarity(1 - shortfall, sharpness * shortfall - OFFSET)
    for row in range(len(values)):
        out[row] = out[row] if values[row] == values[row] else if_missing


@kernel()
def fire(
    columns: np.ndarray, places: np.ndarray, shapes: np.ndarray, product: bool, out: np.ndarray
) -> None:
    degrees = np.empty(_BLOCK)
    for start in range(0, columns.shape[1], _BLOCK):
        for term in range(len(places)):
            values = columns[places[term, 1]][start : start + _BLOCK]
            firing = out[places[term, 0]][start : start + _BLOCK]
            _log_degrees(values, places[term, 2], shapes[term], degrees)
            if product:
                for row in range(len(values)):
                    firing[row] += degrees[row]
            else:
                for row in range(len(values)):
                    firing[row] = min(firing[row], degrees[row])


@kernel(error_model="numpy", forceinline=True)
def _slopes(closeness: float, exponent: float) -> tuple[float, float]:
    """The derivatives of log S by the closeness, and by minus the exponent (which is 1 - DF)."""
    small = _exp_of_minus(abs(exponent))
    by_closeness = 1 / closeness if closeness > MIN_CLOSENESS else 0.0
    return by_closeness, (1.0 if exponent > 0 else small) / (1 + small)


@kernel(error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
def _add_gradient(
    values: np.ndarray, pull: np.ndarray, kind: int, shape: np.ndarray, out: np.ndarray
) -> None:
    left, peak, right, sharpness = shape[0], shape[1], shape[2], shape[3]
    by_left = by_peak = by_right = by_sharpness = 0.0
    if kind == TRIANGLE:
        centre = (left + peak + right) / 3
        for row in range(len(values)):
            x = values[row]
            closeness = 1 - (abs(x - left) + abs(x - peak) + abs(x - right)) * (1 / 3)
            near, fade = _slopes(closeness, sharpness * abs(x - centre) - OFFSET)
            third = pull[row] * (1 / 3)
            shared = math.copysign(fade * sharpness, x - centre)
            by_left += third * (shared + math.copysign(near, x - left))
            by_peak += third * (shared + math.copysign(near, x - peak))
            by_right += third * (shared + math.copysign(near, x - right))
            by_sharpness -= pull[row] * fade * abs(x - centre)
    elif kind == MEMBER:
        for row in range(len(values)):
            by_sharpness -= pull[row] * (1 - values[row])
    else:
        side = 1.0 if kind == AT_LEAST else -1.0
        for row in range(len(values)):
            shortfall = max(side * (left - values[row]), 0.0)
            near, fade = _slopes(1 - shortfall, sharpness * shortfall - OFFSET)
            outside = pull[row] if shortfall > 0 else 0.0
            by_left -= outside * side * (near + fade * sharpness)
            by_sharpness -= outside * fade * shortfall
    out[0] += by_left
    out[1] += by_peak
    out[2] += by_right
    if by_sharpness != 0:
        out[3] += by_sharpness * sharpness


@kernel()
def pull_back(
    columns: np.ndarray,
    places: np.ndarray,
    shapes: np.ndarray,
    product: bool,
    log_firing: np.ndarray,
    pull: np.ndarray,
    out: np.ndarray,
) -> None:
    degrees, known, felt = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, columns.shape[1], _BLOCK):
        for term in range(len(places)):
            values = columns[places[term, 1]][start : start + _BLOCK]
            rule_pull = pull[places[term, 0]][start : start + _BLOCK]
            for row in range(len(values)):
                present = values[row] == values[row]
                known[row] = values[row] if present else 0.0
                felt[row] = rule_pull[row] if present else 0.0
            if not product:
                firing = log_firing[places[term, 0]][start : start + _BLOCK]
                _log_degrees(values, places[term, 2], shapes[term], degrees)
                for row in range(len(values)):
                    felt[row] = felt[row] if degrees[row] <= firing[row] + 1e-12 else 0.0
            _add_gradient(known[: len(values)], felt, places[term, 2], shapes[term], out[term])
