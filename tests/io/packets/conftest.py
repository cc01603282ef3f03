import math

import pytest


@pytest.fixture(scope="module", params=[0, math.inf], ids=["compiled", "interpreted"])
def compiled_and_interpreted(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flowmoth.io.packets.compiling.INTERPRETED_BYTES", request.param)
        yield
