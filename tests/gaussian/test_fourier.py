import numpy as np
import pytest
from numpy.testing import assert_allclose

from itolab.engine.normals import standard_normals
from itolab.gaussian import circulant
from itolab.gaussian.fourier import fast_length, plan, transform


@pytest.mark.parametrize("size", [16, 20, 32, 36, 360, 1000, 8192])
def test_the_transform_is_numpys(size):
    order, *stages = plan(size)
    rng, room = np.random.default_rng(size), np.empty((2, size))
    noise, weights, line = rng.normal(size=(3, 2, size)), rng.random(size), rng.random(size - 1)
    truth = np.fft.fft((noise[:, 0] + 1j * noise[:, 1]) * weights)
    truth, out = np.stack([truth.real, truth.imag], axis=1), np.empty((3, 2, size - 1))
    transform(noise.take(order, axis=2), weights[order], *stages, None, room, out)
    assert_allclose(out, truth[..., :-1], atol=1e-12)
    transform(noise.take(order, axis=2), weights[order], *stages, line, room, out)
    assert_allclose(out, truth[..., 1:] - truth[..., :1] + noise[..., :1] * line, atol=1e-12)


def test_fast_lengths():
    assert [fast_length(n) for n in (1, 7, 11, 121, 1000, 1025)] == [1, 8, 12, 125, 1000, 1080]


def test_a_long_path_is_numpys_transform_of_its_noise():
    sampler = circulant.embed(lambda lags: 1 / (1 + lags), circulant.LONG + 77)
    found, size = np.empty((1, sampler.length)), 2 * (len(sampler.amplitudes) - 1)
    sampler.draw(found, 5)
    order, spectrum = plan(size // 32).order.ravel(), np.zeros((size // 32, 32), complex)
    noise = standard_normals(5, 0, 1, 34 * len(order)).reshape(17, 2, -1)
    spectrum[order, :17] = (noise[:, 0] + 1j * noise[:, 1]).T * np.sqrt([1, *[2] * 15, 1])
    amplitudes = np.append(sampler.amplitudes, sampler.amplitudes[-2:0:-1])
    assert_allclose(found[0], np.fft.fft(spectrum.ravel() * amplitudes).real[: sampler.length], atol=1e-11)
