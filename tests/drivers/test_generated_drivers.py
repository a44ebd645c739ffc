"""Random programs as drivers, against dual numbers."""

import pytest
from fuzz.drivers import check_many


@pytest.mark.parametrize(("share", "scale"), [(0.0, 3), (0.4, 0.2)], ids=["in Python", "with kernels"])
def test_generated_drivers(share, scale, pytestconfig, tmp_path):
    count = max(round(scale * pytestconfig.getoption("programs")), 2)
    names = (f"{pytestconfig.getoption('program_seed')}/{number}" for number in range(count))
    assert check_many(names, share, tmp_path) >= count / 2
