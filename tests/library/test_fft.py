"""Transforms under rocket-fft. Each is linear, so NumPy's and SciPy's own give the derivative exactly."""

import numpy as np
import pytest
import scipy.fft
from numba import njit
from support import close, refused, vector

import irad

pytest.importorskip("rocket_fft")
long = pytest.mark.long
fft = np.fft


def noise(like, seed):
    random = np.random.default_rng(seed)
    parts = random.standard_normal((2, *like.shape))
    return (parts[0] + 1j * parts[1] if np.iscomplexobj(like) else parts[0]).astype(like.dtype)


def check_linear(function, cases, rtol=1e-10):
    """A tangent is the function's own value, and a cotangent keeps every inner product."""
    compiled = njit(function)
    pull, push = irad.vjp(compiled), irad.jvp(compiled)
    for x, *options in cases:
        x, direction = noise(x, 0), noise(x, 1)
        expected = function(direction.copy(), *options)
        weights = [noise(each, seed) for seed, each in enumerate(expected, 2)]
        results, pullback = pull(x.copy(), *options)
        tangents = push(x.copy(), direction, *options)[1]
        for result, plain, tangent, slope in zip(
            results, compiled(x.copy(), *options), tangents, expected, strict=True
        ):
            assert np.array_equal(result, plain)
            np.testing.assert_allclose(tangent, slope, atol=rtol * 100)
        for chosen, weight in enumerate(weights):
            cotangent = tuple(each if n == chosen else np.zeros_like(each) for n, each in enumerate(weights))
            found = np.vdot(pullback(cotangent), direction).real
            assert found == pytest.approx(np.vdot(weight, expected[chosen]).real, rel=rtol), (chosen, x.shape, options)


NORMS = ["backward", "ortho", "forward"]
LINES = [(np.empty((4, 5)), n, axis, norm) for n in (1, 2, 3, 4, 7, 10) for axis in (0, -1) for norm in NORMS]
PLANES = [(np.empty((3, 4, 5)), s, axes, "ortho") for s in ((2, 7), (6, 4), (-1, 3)) for axes in ((0, 2), (-1, 1))]


def test_real_transforms():
    check_linear(lambda x, n, axis, norm: (fft.rfft(x, n, axis, norm), fft.irfft(x * (1 + 2j), n, axis, norm)), LINES)


@long
def test_the_other_directions():
    def every(x, n, axis, norm):
        z = x + 1j * x[::-1]
        return (
            fft.fft(x, n, axis, norm),
            fft.ifft(z, n, axis, norm),
            fft.hfft(z, n, axis, norm),
            fft.ihfft(x, n, axis, norm),
        )

    check_linear(every, LINES)


@long
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_several_axes():
    def every(z, s, axes, norm):
        return (
            fft.fftn(z, s, axes, norm),
            fft.rfft2(z.real, s, axes),
            fft.irfftn(z, s, axes),
            fft.ifftn(z.T, s),
            fft.irfft2(z),
        )

    repeated = [(np.empty((3, 4, 5)), s, (1, 1), "forward") for s in ((2, 7), (6, 3))]
    check_linear(every, [(x.astype(complex), *options) for x, *options in PLANES + repeated])


@long
def test_cosines_and_sines():
    def every(x, type, n, norm, orthogonalize):
        return (
            scipy.fft.dct(x, type, n, norm=norm),
            scipy.fft.idctn(x, type, norm=norm, orthogonalize=orthogonalize),
            scipy.fft.dstn(x, type, (n, 3), norm=norm),
            scipy.fft.idst(x, type, n, 0, norm, orthogonalize=orthogonalize),
        )

    x = np.empty((4, 5))
    check_linear(every, [(x, type, n, norm, n == 2) for type in (1, 2, 3, 4) for n in (2, 7) for norm in NORMS])


@long
def test_in_place_and_in_single_precision():
    def every(z, n, overwrite):
        own, out = z.copy(), np.zeros(n, np.complex64)
        fft.ifft(z, n, out=out)
        return scipy.fft.fft(own, n, overwrite_x=overwrite) + out, scipy.fft.hfftn(z, workers=1)

    check_linear(
        every, [(np.empty(6, np.complex64), n, overwrite) for n in (4, 6, 9) for overwrite in (False, True)], 1e-4
    )
    overwriting = njit(lambda z, n: (scipy.fft.fft(z, n, overwrite_x=True) ** 2).sum().real)
    for n in (4, 6, 9):
        plain, differentiated = (noise(np.empty(6, complex), 0) for _ in range(2))
        overwriting(plain, n)
        irad.grad(overwriting)(differentiated, n)
        assert np.array_equal(plain, differentiated)


@long
def test_rolls_shifts_and_the_hankel_transform():
    def every(x, shift):
        moved = np.roll(x, shift), np.roll(x.T, (shift, 1), (0, 1)), fft.fftshift(x), scipy.fft.ifftshift(x, 1)
        return (*moved, scipy.fft.fht(x, 0.1, 0.5, 0.2, 0.3), scipy.fft.ifht(x, 0.1, 1.0, bias=-0.2))

    check_linear(every, [(np.empty(shape), shift) for shape in ((3, 5), (2, 4)) for shift in (-1, 17)])
    with refused("scipy.fft.fht", "stop_gradient"):
        irad.grad(lambda step, x: scipy.fft.fht(x, step, 0.5).sum())(0.1, vector(4))


@long
def test_a_spectral_model_to_second_order_and_under_a_tape_limit():
    def diffused(u, spacing, steps):
        size = scipy.fft.next_fast_len(u.size)
        damping = np.exp(-0.01 * fft.rfftfreq(size, spacing) ** 2)
        for _ in range(steps):
            u = fft.irfft(damping * fft.rfft(np.sin(u)), size)
        return (u * u).sum()

    u, direction, h = vector(64), vector(64, 1), 1e-5
    du, dspacing = irad.grad(diffused, (0, 1), tape_limit="48KB")(u, 0.5, 300)
    close(
        du @ direction, (diffused(u + h * direction, 0.5, 300) - diffused(u - h * direction, 0.5, 300)) / (2 * h), 1e-6
    )
    close(dspacing, (diffused(u, 0.5 + h, 300) - diffused(u, 0.5 - h, 300)) / (2 * h), 1e-3)
    ahead, here, behind = (diffused(u + step * direction, 0.5, 3) for step in (1e-4, 0, -1e-4))
    close(irad.hvp(diffused)(u, direction, 0.5, 3) @ direction, (ahead - 2 * here + behind) / 1e-8, 1e-5)
