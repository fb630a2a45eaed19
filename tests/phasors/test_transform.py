import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flimfast as ff
from flimfast.decay.simulate import gaussian_decays, gaussian_irf
from flimfast.phasors import calibrate_phasor, lifetime_phasor, phasor_from_phases

WHOLE, SHORT = ff.Timing(12.5 / 256, 12.5), ff.Timing(10 / 256, 12.5)


def decays(lifetimes, timing=SHORT, photons=1e6, background=0.0, bins=256, centre=1.0):
    """Decays in continuous time, in which `background` is the flat share of the counts."""
    signal = photons * gaussian_decays(lifetimes, timing, bins, centre)
    return signal + signal.sum(axis=-1, keepdims=True) * background / (1 - background) / bins


def image(lifetime=2.5, shape=(32, 32), photons=500, seed=0, **options):
    mean = decays(lifetime, photons=photons, **options)
    return np.random.default_rng(seed).poisson(mean, (*shape, len(mean))).astype(np.uint16)


def centre(phasor):
    return ff.Phasor(1, np.mean(phasor.g), np.mean(phasor.s), phasor.frequency, phasor.harmonic)


def assert_lifetimes(phasor, lifetimes, tolerance):
    np.testing.assert_allclose(phasor.phase_lifetime, lifetimes, rtol=tolerance)
    np.testing.assert_allclose(phasor.modulation_lifetime, lifetimes, rtol=tolerance)


@pytest.mark.parametrize("bins", [7, 16, 133, 256])
def test_plain_transform_is_the_fourier_transform(bins, device):
    counts = np.random.default_rng(bins).poisson(9, (3, 47, bins)).astype(np.uint16)
    result = ff.phasor(counts, ff.Timing(0.05), harmonic=[1, 3], corrected=False, device=device)
    spectrum = np.moveaxis(np.fft.fft(counts.astype(float)).conj(), -1, 0)
    np.testing.assert_array_equal(result.intensity, counts.sum(axis=-1))
    np.testing.assert_allclose(result.g + 1j * result.s, spectrum[[1, 3]] / spectrum[0], atol=1e-6)


def test_plain_transform_equals_phasorpy():
    peer = pytest.importorskip("phasorpy.phasor")
    counts = image(timing=WHOLE)
    _, real, imag = peer.phasor_from_signal(counts, axis=-1, harmonic=[1, 2])
    result = ff.phasor(counts, WHOLE, harmonic=[1, 2], corrected=False)
    np.testing.assert_allclose([result.g, result.s], [real, imag], atol=1e-5)


def test_plain_transform_is_calibrated_by_irf_or_dye():
    counts, dye = decays([1.0, 4.0], WHOLE), ff.Reference(decays(2.5, WHOLE), 2.5)
    for irf in (gaussian_irf(WHOLE, 256), dye):
        assert_lifetimes(ff.phasor(counts, WHOLE, irf, corrected=False), [1, 4], 0.002)


@pytest.mark.parametrize("timing", [WHOLE, SHORT])
@pytest.mark.parametrize("source", ["irf", "dye", "estimated"])
@pytest.mark.parametrize(("background", "tolerance"), [(0, 0.01), (0.3, 0.02)])
def test_earlier_pulse_short_window_and_background(timing, source, background, tolerance):
    dye = ff.Reference(decays(2.5, timing, 1e7, 0.01), 2.5)
    irf = {"irf": gaussian_irf(timing, 256), "dye": dye, "estimated": None}[source]
    for lifetimes in (4.0, [0.5, 1.0, 2.0, 4.0]):
        counts = decays(lifetimes, timing, background=background)
        assert_lifetimes(ff.phasor(counts, timing, irf), lifetimes, tolerance)


@pytest.mark.parametrize("bins", [6, 8, 37, 128])
def test_every_harmonic_is_the_fourier_transform(bins):
    counts = np.random.default_rng(0).poisson(20, (301, bins)).astype(np.uint16)
    harmonics = list(range(1, bins // 2 + 1))
    result = ff.phasor(counts, ff.Timing(0.05), harmonic=harmonics, corrected=False)
    expected = np.fft.rfft(counts).conj().T[1:] / counts.sum(1)
    np.testing.assert_allclose(result.g + 1j * result.s, expected, atol=1e-6)


def test_mixtures_and_harmonics():
    counts = 0.3 * decays(0.4, background=0.2) + 0.7 * decays(3.4, background=0.2)
    result = ff.phasor(counts, SHORT, gaussian_irf(SHORT, 256), harmonic=(1, 2, 3))
    rates = 80 * np.arange(1, 4)
    wanted = 0.3 * lifetime_phasor(0.4, rates) + 0.7 * lifetime_phasor(3.4, rates)
    np.testing.assert_allclose(result.g + 1j * result.s, wanted, atol=0.002)
    assert result.fraction(0.4, 3.4) == pytest.approx(0.3, abs=0.004)


def test_removing_background_adds_little_noise():
    counts, irf = image(4.0, (64, 64), background=0.3), gaussian_irf(SHORT, 256)
    found = ff.phasor(counts, SHORT, irf)
    level = decays(4.0, photons=500, background=0.3)[0] - decays(4.0, photons=500)[0]
    assert_lifetimes(centre(found), 4.0, 0.02)
    assert found.s.std() < 1.05 * ff.phasor(counts, SHORT, irf, background=level).s.std()


@pytest.mark.parametrize(("dark", "afterpulses"), [(0.4, 0), (0, 0.001), (0.2, 0.0005)])
def test_dim_and_bright_pixels_get_their_own_background(dark, afterpulses):
    photons = np.array([300, 3000])[:, None]
    mean = photons * (gaussian_decays([3.0, 1.5], WHOLE, 256) + afterpulses) + dark
    counts = np.random.default_rng(1).poisson(mean, (6000, 2, 256))
    result = ff.phasor(counts, WHOLE, gaussian_irf(WHOLE, 256))
    mean_phasor = ff.Phasor([1, 1], result.g.mean(axis=0), result.s.mean(axis=0), 80)
    assert_lifetimes(mean_phasor, [3.0, 1.5], 0.02)


def test_lifetimes_that_the_pooled_fit_merges_do_not_pass_for_background():
    mean = decays([0.8, 1.7, 3.2], WHOLE, 600)
    counts = np.random.default_rng(0).poisson(mean, (4000, 3, 256)).astype(np.uint16)
    result = ff.phasor(counts, WHOLE, gaussian_irf(WHOLE, 256))
    mean_phasor = ff.Phasor([1] * 3, result.g.mean(axis=0), result.s.mean(axis=0), 80)
    assert_lifetimes(mean_phasor, [0.8, 1.7, 3.2], 0.015)


@pytest.mark.parametrize("photons", [1e3, 1e6])
def test_curves_with_different_backgrounds(photons):
    counts = np.stack([decays(2.5, photons=photons, background=b) for b in (0, 0.1, 0.3)])
    assert_lifetimes(ff.phasor(counts, SHORT, gaussian_irf(SHORT, 256)), [2.5] * 3, 0.01)


def test_irf_of_any_scale_background_bin_width_and_shift():
    fine = ff.Timing(12.5 / 4096, 12.5)
    irfs = [
        1e6 * gaussian_irf(SHORT, 256, centre=1.2) + 50,
        gaussian_irf(SHORT, 200, centre=0.7),
        ff.Recording(1e6 * gaussian_irf(fine, 4096), ("H",), fine),
    ]
    for irf in irfs:
        assert_lifetimes(ff.phasor(decays([1.0, 3.0], background=0.1), SHORT, irf), [1, 3], 0.01)


@pytest.mark.parametrize(("timing", "arrival"), [(WHOLE, 11.5), (WHOLE, 6.0), (SHORT, 8.0)])
def test_late_pulse(timing, arrival):
    counts = decays([1.0, 4.0], timing, centre=arrival, background=0.1)
    assert_lifetimes(ff.phasor(counts, timing, gaussian_irf(timing, 256, arrival)), [1, 4], 0.01)


def test_bins_at_the_converters_limits_and_past_the_period_are_left_out():
    counts = decays(3.0, background=0.1, centre=1.6)
    counts[:13] = counts[241:] = 0
    counts[[13, 240]] *= [0.4, 1.8]
    result = ff.phasor(counts.round(), SHORT, gaussian_irf(SHORT, 256, 1.6))
    assert_lifetimes(result, 3.0, 0.01)
    assert 13 < result.metadata["first_bin"] < result.metadata["last_bin"] < 240
    timing = ff.Timing(0.09697, 12.8172)
    counts = decays(3.0, timing, bins=133)
    counts[-1] *= 0.18
    assert_lifetimes(ff.phasor(counts, timing, gaussian_irf(timing, 133)), 3.0, 0.01)


@pytest.mark.parametrize("lifetime", [1.0, 4.0])
def test_unknown_period_is_reported_and_its_tail_is_not_background(lifetime):
    counts = decays(lifetime, background=0.1)
    result = ff.phasor(counts, ff.Timing(SHORT.bin_width), gaussian_irf(SHORT, 256))
    assert_lifetimes(result, lifetime, 0.02)
    assert (result.frequency, result.metadata["period_known"]) == (80, False)


def test_phasors_at_another_frequency():
    result = ff.phasor(decays(2.0), SHORT, gaussian_irf(SHORT, 256), frequency=100)
    assert complex(result.g, result.s) == pytest.approx(lifetime_phasor(2.0, 100), abs=0.002)


def test_bad_pixels_are_nan_and_leave_their_neighbours(device):
    clean = image(background=0.1).astype(np.float32)
    counts = clean.copy()
    counts[0, 0], counts[0, 1], counts[0, 2, 7], counts[0, 3, 250] = 0, 20, np.nan, np.inf
    plan = ff.PhasorPlan(SHORT, 256, gaussian_irf(SHORT, 256), device=device)
    plan.calibrate(counts)
    result, wanted = plan(counts), plan(clean)
    assert np.isnan([result.g[0, :4], result.s[0, :4]]).all()
    np.testing.assert_array_equal(result.g.ravel()[4:], wanted.g.ravel()[4:])
    on_cpu = ff.phasor(counts, SHORT, gaussian_irf(SHORT, 256))
    np.testing.assert_allclose([result.g, result.s], [on_cpu.g, on_cpu.s], atol=1e-4)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_saturated_and_hot_pixels_are_nan_and_leave_the_others(dtype, device):
    counts, top = image(background=0.1).astype(dtype), np.iinfo(dtype).max
    counts[0, 0, 30], counts[0, 1], counts[0, 2:6] = top, top, top // 2
    result = ff.phasor(counts, SHORT, gaussian_irf(SHORT, 256), device=device)
    assert np.isnan(result.g[0, :6]).all()
    assert_lifetimes(
        centre(ff.Phasor(result.intensity[1:], result.g[1:], result.s[1:], 80)), 2.5, 0.015
    )


@pytest.mark.parametrize("dark", [2, 40])
def test_few_cells_among_dark_counts(dark):
    mean = np.full((96, 96, 256), dark / 256)
    mean[:2] += decays(3.0, photons=1500)
    result = ff.phasor(np.random.default_rng(0).poisson(mean), SHORT, gaussian_irf(SHORT, 256))
    assert_lifetimes(ff.Phasor(1, result.g[:2].mean(), result.s[:2].mean(), 80), 3.0, 0.02)


@pytest.mark.parametrize("arrival", [1.2, 1.3, 7.0])
@pytest.mark.parametrize("lifetime", [0.5, 4.0])
def test_pulse_as_narrow_as_a_bin(lifetime, arrival):
    timing = ff.Timing(12.5 / 64, 12.5)
    mean = 2e6 * gaussian_decays(lifetime, timing, 64, arrival, 0.235) + 50
    counts, irf = np.random.default_rng(0).poisson(mean), gaussian_irf(timing, 64, arrival, 0.235)
    assert ff.phasor(counts, timing, irf).phase_lifetime == pytest.approx(lifetime, rel=0.015)


def test_plan_without_calibration_removes_the_background_of_bright_pixels():
    plan = ff.PhasorPlan(WHOLE, 256, gaussian_irf(WHOLE, 256))
    counts = image(2.0, photons=1e4, timing=WHOLE, background=0.3)
    assert_lifetimes(centre(plan(counts)), 2.0, 0.02)


@pytest.mark.parametrize("lifetime", [0.5, 2.0, 4.0])
@pytest.mark.parametrize("background", [0, 0.3])
@pytest.mark.parametrize(("photons", "tolerance"), [(100, 0.12), (1000, 0.06)])
def test_plan_without_calibration_on_dim_pixels(lifetime, background, photons, tolerance):
    plan = ff.PhasorPlan(WHOLE, 256, gaussian_irf(WHOLE, 256))
    counts = image(lifetime, photons=photons, timing=WHOLE, background=background)
    result = plan(counts)
    found = complex(np.nanmean(result.g), np.nanmean(result.s))
    assert abs(found / lifetime_phasor(lifetime, 80) - 1) < tolerance
    # No pixel has a say in another's background.
    np.testing.assert_array_equal(plan(counts[3, :5]).g, result.g[3, :5])


def test_plan_without_calibration_is_the_same_on_each_device(device):
    counts, irf = image(shape=(8, 8), background=0.3), gaussian_irf(SHORT, 256)
    found, wanted = (ff.PhasorPlan(SHORT, 256, irf, device=d)(counts) for d in (device, "cpu"))
    np.testing.assert_allclose([found.g, found.s], [wanted.g, wanted.s], atol=1e-4)


@pytest.mark.parametrize("order", [(3, 2, 1, 0), (3, 0, 1, 2), (0, 3, 1, 2), (1, 3, 2, 0)])
def test_time_as_an_outer_axis_in_memory(order):
    timing = ff.Timing(10 / 133, 12.5)
    counts = image(shape=(3, 67, 41), timing=timing, bins=133, background=0.1)
    counts[1, 5, 7, 130], counts[2, 6, 8] = 65535, 0
    plan = ff.PhasorPlan(timing, 133, gaussian_irf(timing, 133), harmonic=[1, 2])
    plan.calibrate(counts)
    found, wanted = plan(counts.transpose(order).copy().transpose(np.argsort(order))), plan(counts)
    np.testing.assert_array_equal(found.intensity, wanted.intensity)
    np.testing.assert_allclose([found.g, found.s], [wanted.g, wanted.s], atol=2e-6)
    assert np.isnan(found.g).sum() == 4


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_large_arrays_of_wide_types(dtype):
    counts = np.tile(image(shape=(4, 110)).astype(dtype) - 1, (28, 1, 1))
    counts[0, 0, 20:22] = 2**40 + 2**31, -(2**33) - 5
    plan = ff.PhasorPlan(SHORT, 256, corrected=False)
    found, wanted = plan(counts), plan(counts.astype(np.float32))
    np.testing.assert_allclose([found.intensity, found.g], [wanted.intensity, wanted.g], rtol=1e-6)


def test_nothing_to_transform():
    irf = gaussian_irf(SHORT, 256)
    assert ff.phasor(np.zeros((0, 256)), SHORT, irf).g.shape == (0,)
    for response in (irf, None):
        for level in (0, 5):
            assert np.isnan(ff.phasor(np.full((3, 256), level), SHORT, response).g).all()


def test_layouts_dtypes_and_threads_agree():
    counts, irf = image(shape=(160, 160)), gaussian_irf(SHORT, 256)
    plan = ff.PhasorPlan(SHORT, 256, irf, threads=1)
    plan.calibrate(counts)
    wanted = plan(counts)
    np.testing.assert_array_equal(ff.phasor(counts, SHORT, irf, threads=3).g, wanted.g)
    counts = counts[:40]
    counts.flags.writeable = False
    others = [counts.astype(dtype) for dtype in ("u1", "u4", ">u2", "i8", "f8")]
    for other in (*others, np.asfortranarray(counts), np.repeat(counts, 2, axis=1)[:, ::2]):
        np.testing.assert_allclose(plan(other).g, wanted.g[:40], atol=1e-6)


def test_large_image_is_calibrated_on_a_grid():
    counts = image(2.0, (256, 128), 1000, background=0.2, centre=1.1)
    plan = ff.PhasorPlan(SHORT, 256, gaussian_irf(SHORT, 256))
    found = plan.calibrate(counts)
    assert found.decay.sum() < counts.sum() / 4
    assert found.shift == pytest.approx(0.1, abs=0.002)
    assert_lifetimes(centre(plan(counts)), 2.0, 0.01)


def test_plan_fills_out_in_place_from_several_threads():
    counts = image(shape=(128, 128))
    plan = ff.PhasorPlan(SHORT, 256, gaussian_irf(SHORT, 256), harmonic=[1, 2], threads=1)
    plan.calibrate(counts, ff.FitPlan(SHORT, 256, gaussian_irf(SHORT, 256)).calibrate(counts))
    wanted, out = plan(counts), plan.allocate((128, 128))
    tracemalloc.start()
    assert plan(counts, out) is out
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.intensity.nbytes / 2
    with ThreadPoolExecutor(4) as pool:
        for result in [out, *pool.map(plan, [counts] * 8)]:
            np.testing.assert_array_equal(result.s, wanted.s)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda c: ff.phasor(c), "no timing"),
        (lambda c: ff.phasor(c, 0.04), "ff.Timing"),
        (lambda c: ff.phasor(c[..., :2], SHORT), "last axis"),
        (lambda c: ff.phasor(c, SHORT, harmonic=0), "harmonic"),
        (lambda c: ff.phasor(c, SHORT, harmonic=200), "up to 160"),
        (lambda c: ff.phasor(c, SHORT, background="some"), "background"),
        (lambda c: ff.phasor(c, SHORT, shift=0.1), "give an IRF"),
        (lambda c: ff.phasor(c, SHORT, frequency=80e6), "MHz"),
        (lambda c: ff.phasor(c, SHORT, np.ones(256)), "flat"),
        (lambda c: ff.PhasorPlan(SHORT, 256)(c), "calibrate"),
        (lambda c: ff.PhasorPlan(SHORT, 128, corrected=False)(c), "128 bins"),
        (lambda c: ff.PhasorPlan(SHORT, 256, corrected=False)(c, ff.Phasor(1, 1, 1)), "shape"),
        (lambda c: phasor_from_phases(c[..., :2]), "more than 2 n"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ff.InputError, match=cause):
        call(image(shape=(2, 2)))


@pytest.mark.parametrize("even", [True, False])
def test_frequency_domain_stack_with_reference(even, device):
    phases = np.arange(12) * np.pi / 6 if even else np.random.default_rng(0).uniform(0, 6.28, 12)

    def measure(lifetimes):
        seen = 0.3 * np.exp(0.7j) * lifetime_phasor(lifetimes, 40)
        stack = 100 + 500 * (1 + 2 * (seen * np.exp(-1j * phases)[:, None]).real)
        given = None if even else phases
        return phasor_from_phases(stack, 40, axis=0, phases=given, dark=100, device=device)

    result = calibrate_phasor(measure([1.0, 6.0]), measure([4.0, 4.0]), 4.0)
    assert_lifetimes(result, [1, 6], 1e-4)
