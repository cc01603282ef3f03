"""Rows as numbers, in the PMFO paper's way and in ours."""

from collections.abc import Sequence

import numpy as np

from flowmoth.core.schema import Batch
from flowmoth.features.encoding import UNSEEN, Encoder


def encode(parts: Sequence[Batch], printed: bool) -> tuple[list[np.ndarray], np.ndarray]:
    """Each part's rows, scaled as the first part suggests, and which columns are categories.

    As printed, Eq. 19 scales every column from 0 to 1. The paper does not say how it numbers
    categories: here the commonest comes first, and one that is unseen comes last.
    """
    first = parts[0]
    if not printed:
        encoder = Encoder.fit(first.features, first.spec)
        return [encoder.transform(part.features) for part in parts], encoder.categorical
    encoder = Encoder.fit(first.features, first.spec, "minmax")
    encoded = [encoder.transform(part.features) for part in parts]
    for name, categories in encoder.categories.items():
        for rows in encoded:
            codes = rows[:, first.spec.names.index(name)]
            codes[codes == UNSEEN] = len(categories)
            codes /= max(len(categories) - 1, 1)
    return encoded, np.zeros_like(encoder.categorical)
