"""The loss for numeric consequents: ridge regression inside L-BFGS.

With the conditions fixed, the output is linear in all the consequents, so one ridge problem finds
them. L-BFGS moves the conditions and the ridge strengths to raise the marginal likelihood. That
weighs fit against the noise it finds, so clean data is followed closely and noisy data is not.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from flowmoth.errors import InputError
from flowmoth.fuzzy.examples import Examples
from flowmoth.fuzzy.inputs import NumberInput
from flowmoth.fuzzy.parameters import Knobs
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.fuzzy.rules import Linear

MAX_COEFFICIENTS = 5000
_LOG_RIDGE_REACH = 14.0
_N_RIDGES = 3
_ROWS_AT_ONCE = 4000


class Evidence:
    """Minus the log marginal likelihood, at offsets of the knobs and three log ridges.

    The unknowns are changes to the written consequents: a plane that all rules share, and for
    each rule a plane about the middle of its rows. The shared plane, the rules' constants and
    their slopes each have a ridge.
    """

    def __init__(self, base: RuleBase, examples: Examples, slopes: bool) -> None:
        self.knobs = Knobs(base.packing.terms)
        self._base, self._examples, self.weight = base, examples, float(len(examples))
        self.n_anchored = self.knobs.size
        self.start = np.append(np.zeros(self.knobs.size), np.full(_N_RIDGES, -2.0))
        self.limits = self.knobs.limits(_N_RIDGES, _LOG_RIDGE_REACH)
        self._columns = base.packing.columns(examples.values)
        self._mean_weight = examples.weights.mean()
        numeric = np.array([isinstance(spec, NumberInput) for spec in base.inputs])
        complete = np.isfinite(examples.values).all(axis=1)
        spread = np.where(complete[:, None], examples.values, 0.0).std(axis=1)
        self._sloped = np.flatnonzero(numeric & (spread > 0) & slopes)
        self._spread = spread[self._sloped]
        width = 1 + len(self._sloped)
        if width * len(base.rules) > MAX_COEFFICIENTS:
            raise InputError(
                f"{len(base.rules)} rules on {width - 1} inputs have more than "
                f"{MAX_COEFFICIENTS:,} coefficients: use fewer rules or inputs"
            )
        shares = base.share_out(base.packing.terms.log_firing(self._columns))
        claims = np.vstack([shares + 1e-12, np.ones(len(examples))])
        self._middles = claims @ examples.values[self._sloped].T / claims.sum(axis=1)[:, None]
        self._ridge_of = np.append(np.tile([0] + [1] * (width - 1), len(base.rules)), [2] * width)
        self._planes = self._local_inputs(examples)
        self._misses = self._written_misses(examples)
        self._floor = 1e-12 * len(examples) * (np.mean(self._misses**2) or 1.0)

    def __call__(self, offsets: np.ndarray) -> tuple[float, np.ndarray]:
        moves, size = offsets[: self.knobs.size], len(self._examples)
        ridges = np.exp(offsets[self.knobs.size :])[self._ridge_of]
        terms = self.knobs.terms(moves)
        log_firing = terms.log_firing(self._columns)
        shares = self._base.share_out(log_firing)
        design = _design(shares, self._planes)
        wanted = np.einsum("rn,rn->n", shares, self._misses)
        factor = cho_factor(design @ design.T + np.diag(ridges), check_finite=False)
        inverse = cho_solve(factor, np.eye(len(ridges)), check_finite=False)
        solution = cho_solve(factor, design @ wanted, check_finite=False)
        residuals = wanted - solution @ design
        misfit = residuals @ residuals + ridges @ solution**2 + self._floor
        complexity = np.log(np.diag(factor[0])).sum() - np.log(ridges).sum() / 2
        loss = size * np.log(misfit) / 2 + complexity

        by_residual = residuals * (size / misfit)
        by_design = (inverse @ design - np.outer(solution, by_residual)).reshape(self._planes.shape)
        by_share = np.einsum("rkn,rkn->rn", by_design[:-1], self._planes[:-1])
        by_share += self._misses * by_residual
        pull = shares * (by_share - np.einsum("rn,rn->n", shares, by_share))
        by_move = self.knobs.gradient(terms, self._columns, log_firing, pull)
        by_ridge = (ridges * (solution**2 * (size / misfit) + np.diag(inverse)) - 1) / 2
        return loss, np.append(by_move, np.bincount(self._ridge_of, by_ridge, _N_RIDGES))

    def rule_base(self, offsets: np.ndarray, examples: Examples | None = None) -> RuleBase:
        """The moved rules, with the consequents that best fit these examples, or else its own."""
        examples = self._examples if examples is None else examples
        moves, log_ridges = np.split(offsets, [self.knobs.size])
        base = replace(self._base, rules=tuple(self._base.packing.unpack(self.knobs.terms(moves))))
        gram, moments = np.diag(np.exp(log_ridges)[self._ridge_of]), np.zeros(len(self._ridge_of))
        for start in range(0, len(examples), _ROWS_AT_ONCE):
            part = examples.take(slice(start, start + _ROWS_AT_ONCE))
            part = part.take(np.flatnonzero(np.isfinite(part.values[self._sloped]).all(axis=0)))
            log_firing = base.packing.terms.log_firing(base.packing.columns(part.values))
            shares = base.share_out(log_firing)
            design = _design(shares, self._local_inputs(part))
            gram += design @ design.T
            moments += design @ np.einsum("rn,rn->n", shares, self._written_misses(part))
        local = np.linalg.solve(gram, moments).reshape(len(self._middles), -1)
        changes = np.zeros((len(local), base.coefficients.shape[1]))
        changes[:, 1 + self._sloped] = local[:, 1:] / self._spread
        changes[:, 0] = local[:, 0] - (changes[:, 1 + self._sloped] * self._middles).sum(axis=1)
        return with_coefficients(base, base.coefficients + changes[:-1] + changes[-1])

    def _root_weights(self, examples: Examples) -> np.ndarray:
        return np.sqrt(examples.weights / self._mean_weight)

    def _local_inputs(self, examples: Examples) -> np.ndarray:
        """(rules + 1, 1 + sloped inputs, rows): what each plane's coefficients multiply."""
        local = (examples.values[self._sloped] - self._middles[:, :, None]) / self._spread[:, None]
        ones = np.ones((len(local), 1, len(examples)))
        return np.concatenate([ones, local], axis=1) * self._root_weights(examples)

    def _written_misses(self, examples: Examples) -> np.ndarray:
        """(rules, rows): the target less each rule's written consequent."""
        constants, slopes = self._base.coefficients[:, :1], self._base.coefficients[:, 1:]
        used = np.flatnonzero(slopes.any(axis=0))
        for place in used:
            if not np.isfinite(examples.values[place]).all():
                name = self._base.inputs[place].name
                raise InputError(f'{name} has missing or infinite values: give it "fill" or "clip"')
        written = constants + slopes[:, used] @ examples.values[used]
        return (examples.targets - written) * self._root_weights(examples)


def with_coefficients(base: RuleBase, coefficients: np.ndarray) -> RuleBase:
    """`base` with these consequents, of shape (rules, 1 + inputs)."""
    names = list(base.inputs_by_name)
    planes = (
        Linear(constant, {name: s for name, s in zip(names, slopes, strict=True) if s})
        for constant, *slopes in coefficients.tolist()
    )
    rules = (replace(rule, then=plane) for rule, plane in zip(base.rules, planes, strict=True))
    return replace(base, rules=tuple(rules))


def _design(shares: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """(coefficients, rows). The last plane is the shared one, which is always at full share."""
    # Products of vanishing shares are subnormal numbers, on which BLAS is many times slower.
    shares = np.vstack([np.where(shares < 1e-30, 0.0, shares), shares.sum(axis=0)])
    return (shares[:, None, :] * planes).reshape(planes.shape[0] * planes.shape[1], -1)
