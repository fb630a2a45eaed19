"""A single-pixel image that sharpens while a simulated instrument shows its patterns.

Run ``python examples/live_single_pixel.py``, or add ``--save a.png`` where there is no display.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import flimfast as ff
from flimfast.live import LiveScene
from flimfast.singlepixel.simulate import Instrument

SIZE, PATTERNS, BURST = 32, 512, 16
WELLS = {0.5: (9, 9), 0.9: (11, 23), 1.4: (23, 14)}  # The lifetime in ns, and the centre.


def well_at(centre):
    rows, columns = np.indices((SIZE, SIZE))
    return np.hypot(rows - centre[0], columns - centre[1]) < 5.5


def acquire(instrument):
    """Stand in for the hardware: yield the counts of a few patterns and their complements."""
    lifetime = sum(value * well_at(centre) for value, centre in WELLS.items())
    counts = instrument.measure(600.0 * (lifetime > 0), lifetime, np.random.default_rng(0))
    yield from np.split(counts, PATTERNS // BURST)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", metavar="PICTURE", help="write the last view and show no window")
    options = parser.parse_args()

    instrument = Instrument(SIZE, PATTERNS)
    plan = ff.ReconstructPlan(
        instrument.timing, instrument.patterns, instrument.bins, instrument.irf
    )
    live, image = LiveScene(plan), plan.allocate()

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    intensity = left.imshow(image.intensity, "gray", vmin=0, vmax=700)
    lifetime = right.imshow(image.lifetime, vmin=0.3, vmax=1.6)
    figure.colorbar(intensity, label="Photons")
    figure.colorbar(lifetime, label="Lifetime by intensity (ns)")
    for axes in (left, right):
        axes.set(facecolor="black", xticks=[], yticks=[])

    for counts in acquire(instrument):
        live.add(counts)
        live.image(out=image)
        intensity.set_data(image.intensity)
        lifetime.set_data(image.lifetime)
        figure.suptitle(f"{live.measured} of {PATTERNS} patterns")
        if not options.save:
            plt.pause(0.1)

    for value, centre in WELLS.items():
        print(f"well of {value} ns: {np.nanmedian(image.lifetime[well_at(centre)]):.2f} ns")
    if options.save:
        figure.savefig(options.save)
    else:
        plt.show()


if __name__ == "__main__":
    main()
