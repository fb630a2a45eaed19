"""A live lifetime image of a simulated scan, in which one cell responds to a stimulus.

A thread plays the instrument and hands over photon events. The main thread fits the last few
frames whenever it is ready to draw. Run ``python examples/live_scan.py``, or add ``--save a.png``
where there is no display.
"""

import argparse
import threading
import time

import matplotlib.pyplot as plt
import numpy as np

import flimfast as ff
from flimfast.decay.simulate import gaussian_irf
from flimfast.live import LiveImage

SIZE, BINS, WINDOW = 96, 256, 6
TIMING = ff.Timing(12.5 / BINS, period=12.5)
PULSE_TIME, PULSE_FWHM = 1.0, 0.2  # ns
FRAME_SECONDS = 0.1

_rows, _columns = np.indices((SIZE, SIZE))
RESPONDING = np.hypot(_rows - 34, _columns - 30) < 22
RESTING = np.hypot(_rows - 66, _columns - 68) < 18


def scan(live, frames):
    """Stand in for the instrument. The responding cell drops from 2.8 to 1.4 ns a third way in."""
    rng = np.random.default_rng(0)
    brightness = np.where(RESPONDING | RESTING, 60, 0.2).ravel()
    for frame in range(frames):
        lifetimes = np.where(RESPONDING & (3 * frame >= frames), 1.4, 2.8).ravel()
        pixels = np.repeat(np.arange(SIZE * SIZE), rng.poisson(brightness))
        pulses = rng.normal(PULSE_TIME, PULSE_FWHM / 2.355, len(pixels))
        arrivals = pulses + rng.exponential(lifetimes[pixels])
        live.add_events(pixels, arrivals // TIMING.bin_width % BINS)
        live.end_frame()
        time.sleep(FRAME_SECONDS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--save", metavar="PICTURE", help="write the last view and show no window")
    options = parser.parse_args()

    irf = gaussian_irf(TIMING, BINS, PULSE_TIME, PULSE_FWHM)
    plan = ff.FitPlan(TIMING, BINS, irf, min_photons=30)
    maps = plan.allocate((SIZE, SIZE))
    live = LiveImage((SIZE, SIZE), BINS, window=WINDOW)

    figure, axes = plt.subplots(layout="constrained")
    picture = axes.imshow(np.full((SIZE, SIZE), np.nan), vmin=1, vmax=3.5)
    axes.set(facecolor="black", xticks=[], yticks=[])
    figure.colorbar(picture, label="Lifetime (ns)")

    instrument = threading.Thread(target=scan, args=(live, options.frames), daemon=True)
    instrument.start()
    scanning = True
    while scanning:
        scanning = instrument.is_alive()
        live.maps(plan, out=maps)
        picture.set_data(maps.mean_lifetime)
        axes.set_title(f"Frame {live.frames}, summed over the last {WINDOW}")
        (time.sleep if options.save else plt.pause)(0.05)

    for name, cell in (("responding", RESPONDING), ("resting", RESTING)):
        print(f"{name} cell: {np.nanmedian(maps.mean_lifetime[cell]):.2f} ns")
    if options.save:
        figure.savefig(options.save)
    else:
        plt.show()


if __name__ == "__main__":
    main()
