import pytest

from tests import chaos
from tests.conftest import skip_if_missing


@pytest.mark.timeout(300)
def test_nothing_is_lost_in_a_short_chaos_session():
    with skip_if_missing():
        assert "none lost" in chaos.run("postgres", jobs=10_000, seed=1, rounds=10)
