import pytest

from tests.conftest import GPU, enter


@pytest.fixture(params=["gfx1030", GPU])
def either(request):
    """The commands compile every instance, and this chip has the fewest."""
    yield from enter(request.param)
