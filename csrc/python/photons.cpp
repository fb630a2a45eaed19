#include "csrc/photons.h"

#include "csrc/python/binding.h"

namespace flimfast::python {

static const Binding photons_binding([](py::module_& module) {
  module.def("count_photons",
             [](const py::array& pixels, int pixel_dtype, const py::array& micro_times,
                int micro_time_dtype, const py::array& counts, int counts_dtype, int change) {
               const Index bins = counts.shape(counts.ndim() - 1);
               const PhotonArgs args{address_of(pixels),   address_of(micro_times),
                                     address_of(counts),   pixels.size(),
                                     counts.size() / bins, bins,
                                     pixel_dtype,          micro_time_dtype,
                                     counts_dtype,         change};
               const py::gil_scoped_release released;
               return count_photons(args);
             });
});

}  // namespace flimfast::python
