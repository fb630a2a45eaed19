#   cmake -S examples/embed_c -B build && cmake --build build -j && (cd build && ctest)
cmake_minimum_required(VERSION 3.18)
project(embed_c LANGUAGES C CXX)

option(USE_INSTALLED_FLIMFAST "Use an installed library, and not that of this checkout" OFF)
if(USE_INSTALLED_FLIMFAST)
  find_package(flimfast CONFIG REQUIRED)
else()
  # Windows looks for a DLL beside the program.
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
  add_subdirectory(../.. flimfast)
endif()

add_executable(fit_lines fit_lines.c)
target_link_libraries(fit_lines PRIVATE flimfast::flimfast $<$<BOOL:${UNIX}>:m>)

enable_testing()
add_test(NAME known_lifetime COMMAND fit_lines)
