import numpy as np
import pytest

from irad._runtime.memory import parse_size


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (4096, 4096),
        (np.int32(7), 7),
        (2.5e6, 2_500_000),
        (0, 0),
        ("512", 512),
        ("100kB", 100_000),
        (" 256 MB ", 256_000_000),
        ("1.1gb", 1_100_000_000),
        ("1GiB", 1 << 30),
        (".5KiB", 512),
        (10**30, 1 << 60),
    ],
)
def test_sizes_are_numbers_or_text_with_a_unit(size, expected):
    assert parse_size(size) == expected


@pytest.mark.parametrize("size", ["", "MB", "-1MB", "1M", "1 light year", "1,5GB", -1, float("nan"), float("inf")])
def test_other_values_are_refused(size):
    with pytest.raises(ValueError, match="tape_limit is a number of bytes"):
        parse_size(size)


@pytest.mark.parametrize("size", [True, b"1MB", [1], 1j])
def test_other_types_are_refused(size):
    with pytest.raises(TypeError, match="tape_limit is a number of bytes"):
        parse_size(size)
