#include "csrc/tv.h"

#include <algorithm>

#include "csrc/c/boundary.h"

using namespace flimfast;
using namespace flimfast::c;

struct flimfast_tv_plan {
  TvArgs args;
  std::vector<int> rows;
  Cpu cpu;
};

namespace {

static_assert(sizeof(flimfast_tv_settings) == 48);

flimfast_tv_settings default_settings() {
  const TvArgs args;
  return {args.weight,
          args.coupling,
          args.tolerance,
          args.channels,
          args.most_iterations,
          args.nonnegative,
          args.adaptive,
          0,
          0};
}

// The orthonormal spectrum in natural order, with repeats averaged.
void gather_spectrum(const flimfast_tv_plan& plan, const float* differences, int measured,
                     const std::vector<float>& repeats, float* spectrum) {
  std::fill_n(spectrum, repeats.size(), 0.0f);
  for (int pattern = 0; pattern < measured; ++pattern) {
    const int row = plan.rows[pattern];
    spectrum[row] += differences[pattern] / (repeats[row] * plan.args.size);
  }
}

}  // namespace

flimfast_status flimfast_tv_defaults(flimfast_tv_settings* settings) {
  return guarded([&] {
    require(settings, "'settings' is NULL.");
    *settings = default_settings();
  });
}

flimfast_status flimfast_tv_create(int32_t size, const int32_t* rows, int32_t patterns,
                                   const flimfast_tv_settings* settings, flimfast_tv_plan** plan) {
  return create(plan, [&] {
    const flimfast_tv_settings given = settings ? *settings : default_settings();
    require(given.reserved == 0, "'reserved' must be zero. Start from flimfast_tv_defaults.");
    TvArgs args;
    args.size = size;
    args.channels = given.channels;
    args.most_iterations = given.most_iterations;
    args.nonnegative = given.nonnegative != 0;
    args.adaptive = given.adaptive != 0;
    args.weight = float(given.weight);
    args.coupling = float(given.coupling);
    args.tolerance = float(given.tolerance);
    check_tv_settings(args);
    require(patterns >= 1, "'patterns' must be 1 or more.");
    Buffer("rows", rows, {patterns}).needed();
    require(
        std::all_of(rows, rows + patterns, [=](int row) { return row >= 0 && row < size * size; }),
        "Each of 'rows' must be from 0 to size^2 - 1.");
    return flimfast_tv_plan{args, {rows, rows + patterns}, cpu_with(given.threads)};
  });
}

flimfast_status flimfast_tv(const flimfast_tv_plan* plan, const float* differences,
                            const float* noise, int64_t scenes, int32_t measured, float* images,
                            int32_t* iterations) {
  return guarded([&] {
    const Index size = checked(plan).args.size, pixels = size * size;
    const Index channels = plan->args.channels, patterns = plan->rows.size();
    require(measured >= 1 && measured <= patterns, "'measured' must be from 1 to 'patterns'.");
    require_apart({Buffer("differences", differences, {scenes, channels, patterns}).needed(),
                   Buffer("noise", noise, {scenes}).needed(),
                   Buffer("images", images, {scenes, channels, pixels}).needed(),
                   Buffer("iterations", iterations, {scenes})});
    require(std::none_of(noise, noise + scenes, [](float value) { return value < 0; }),
            "'noise' must not be negative.");

    std::vector<float> repeats(pixels);
    for (int pattern = 0; pattern < measured; ++pattern) ++repeats[plan->rows[pattern]];
    Cpu serial = plan->cpu;
    serial.threads = 1;
    const auto solve = [&](Index begin, Index end, void* workspace) {
      float* spectra = static_cast<float*>(workspace);
      for (Index scene = begin; scene < end; ++scene) {
        for (Index channel = 0; channel < channels; ++channel) {
          gather_spectrum(*plan, differences + (scene * channels + channel) * patterns, measured,
                          repeats, spectra + channel * pixels);
        }
        const float spectrum_noise = noise[scene] / size;
        TvArgs args = plan->args;
        args.scenes = 1;
        args.spectra = spectra;
        args.precision = repeats.data();
        args.noise = &spectrum_noise;
        args.images = images + scene * channels * pixels;
        args.iterations = iterations ? iterations + scene : nullptr;
        run_tv(args, serial);
      }
    };
    parallel_for(plan->cpu, scenes, 2048 / (channels * pixels), channels * pixels * sizeof(float),
                 solve);
  });
}

void flimfast_tv_destroy(flimfast_tv_plan* plan) { delete plan; }
