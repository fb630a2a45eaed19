#include <pybind11/stl.h>

#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "csrc/python/binding.h"

namespace flimfast::python {
namespace {

std::vector<void (*)(py::module_&)>& bindings() {
  static std::vector<void (*)(py::module_&)> all;
  return all;
}

// Writes past the cache, which saves reading the target first.
void stream_bytes(char* to, const char* from, Index bytes) {
  Index done = 0;
#ifdef __SSE2__
  if (reinterpret_cast<std::uintptr_t>(to) % 16 == 0) {
    for (; done + 64 <= bytes; done += 64) {
      __builtin_prefetch(from + done + 4096, 0, 2);
      const auto* source = reinterpret_cast<const __m128i*>(from + done);
      auto* target = reinterpret_cast<__m128i*>(to + done);
      for (int i = 0; i < 4; ++i) _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
    }
    _mm_sfence();
  }
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

// One thread cannot fill pinned memory as fast as a GPU empties it.
void copy_bytes(const py::array& target, const py::array& source, const Cpu& cpu) {
  if (target.nbytes() != source.nbytes()) throw py::value_error("The sizes differ.");
  char* to = static_cast<char*>(address_of(target));
  const char* from = static_cast<const char*>(address_of(source));
  const Index bytes = source.nbytes();
  const py::gil_scoped_release released;
  parallel_for(cpu, bytes, 1 << 20, 0, [=](Index begin, Index end, void*) {
    stream_bytes(to + begin, from + begin, end - begin);
  });
}

}  // namespace

Binding::Binding(void (*bind)(py::module_&)) { bindings().push_back(bind); }

void* address_of(py::handle array) {
  if (array.is_none()) return nullptr;
  if (py::isinstance<py::array>(array)) {
    const auto host = py::reinterpret_borrow<py::array>(array);
    if (host.flags() & py::array::c_style) return const_cast<void*>(host.data());
  } else if (array.attr("flags").attr("c_contiguous").cast<bool>()) {
    return reinterpret_cast<void*>(array.attr("data").attr("ptr").cast<std::uintptr_t>());
  }
  throw py::value_error("A kernel takes C-contiguous arrays only.");
}

PYBIND11_MODULE(_core, module) {
  module.doc() = "The CPU kernels. Only flimfast.backend calls them, having checked the arguments.";
  py::class_<Cpu>(module, "Cpu")
      .def(py::init<int, const std::string&>())
      .def_readonly("threads", &Cpu::threads)
      .def_property_readonly("target", &Cpu::target_name)
      .def_property_readonly("lanes", &Cpu::lanes);
  module.def("available_targets", &available_targets);
  module.def("copy_bytes", &copy_bytes);
  for (const auto bind : bindings()) bind(module);
}

}  // namespace flimfast::python
