// Host threads share plans that have threads of their own, and get one serial thread's results.
#include <thread>
#include <vector>

#include "check.h"

namespace {

constexpr int kBins = 128, kPixels = 4096, kSize = 16, kScenes = 20;

class Plans {
 public:
  explicit Plans(int threads) {
    double irf[kBins];
    for (int bin = 0; bin < kBins; ++bin) irf[bin] = irf_in(bin);
    flimfast_fit_settings fit_settings;
    flimfast_tv_settings tv_settings;
    SUCCEEDS(flimfast_fit_defaults(&fit_settings));
    SUCCEEDS(flimfast_tv_defaults(&tv_settings));
    fit_settings.threads = tv_settings.threads = threads;
    tv_settings.most_iterations = 10;
    int32_t rows[kBins];
    for (int row = 0; row < kBins; ++row) rows[row] = 2 * row;
    SUCCEEDS(flimfast_fit_create(irf, kBins, BIN_WIDTH, &fit_settings, &fit_));
    SUCCEEDS(flimfast_convolve_create(irf, kBins, threads, &convolve_));
    SUCCEEDS(flimfast_hadamard_create(kPixels, FLIMFAST_ORDER_NATURAL, threads, &hadamard_));
    SUCCEEDS(flimfast_tv_create(kSize, rows, kBins, &tv_settings, &tv_));
  }

  ~Plans() {
    flimfast_fit_destroy(fit_);
    flimfast_convolve_destroy(convolve_);
    flimfast_hadamard_destroy(hadamard_);
    flimfast_tv_destroy(tv_);
  }

  std::vector<std::vector<float>> run(const std::vector<float>& counts) const {
    const std::vector<float> noise(kScenes, 1);
    std::vector<float> lifetimes(300), curves(counts.size()), images(kScenes * kSize * kSize);
    SUCCEEDS(flimfast_fit(fit_, counts.data(), FLIMFAST_FLOAT32, 300, lifetimes.data(), nullptr,
                          nullptr, nullptr, nullptr, nullptr, nullptr, nullptr));
    SUCCEEDS(flimfast_convolve(convolve_, counts.data(), FLIMFAST_FLOAT32, kPixels, curves.data()));
    SUCCEEDS(flimfast_hadamard(hadamard_, curves.data(), 1, kBins, curves.data()));
    SUCCEEDS(flimfast_tv(tv_, counts.data(), noise.data(), kScenes, kBins, images.data(), nullptr));
    return {lifetimes, curves, images};
  }

 private:
  flimfast_fit_plan* fit_;
  flimfast_convolve_plan* convolve_;
  flimfast_hadamard_plan* hadamard_;
  flimfast_tv_plan* tv_;
};

}  // namespace

int main() {
  std::vector<float> counts(kPixels * kBins);
  for (int i = 0; i < kPixels * kBins; ++i) {
    counts[i] = i < 61 * kBins ? float(2000 * decay_in(i % kBins, 0.5 + 0.02 * (i / kBins)) + i % 3)
                               : counts[i - 61 * kBins];
  }
  const auto expected = Plans(1).run(counts);
  const Plans shared(3);
  std::vector<std::thread> hosts;
  for (int host = 0; host < 3; ++host) {
    hosts.emplace_back([&, host] {
      flimfast_hadamard_plan* plan;
      REFUSED(flimfast_hadamard_create(host % 2 ? 3 : 4, 9, 1, &plan), "");
      CHECK(shared.run(counts) == expected);
      CHECK(strstr(flimfast_last_error(), host % 2 ? "length" : "order"));
    });
  }
  for (auto& host : hosts) host.join();
  CHECK(*flimfast_last_error() == 0);
}
