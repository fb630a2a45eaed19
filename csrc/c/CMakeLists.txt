# libflimfast: the C library, with its CMake package and its pkg-config file.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_library(flimfast SHARED boundary.cpp convolve.cpp fit.cpp hadamard.cpp tv.cpp)
add_library(flimfast::flimfast ALIAS flimfast)
target_link_libraries(flimfast PRIVATE flimfast_core)
target_include_directories(flimfast PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_definitions(flimfast PRIVATE FLIMFAST_RELEASE="${PROJECT_VERSION}")
# Before 1.0, a minor release may change the settings structs.
set_target_properties(flimfast PROPERTIES
  DEFINE_SYMBOL FLIMFAST_EXPORTS
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# Hidden visibility alone would still export the standard library's templates.
if(APPLE)
  target_link_options(flimfast PRIVATE "LINKER:-exported_symbol,_flimfast_*")
elseif(NOT WIN32)
  target_link_options(flimfast PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
endif()

# GCC for Windows keeps wide vectors on a stack that it aligns to 16 bytes only.
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL GNU AND TARGET flimfast_avx2)
  target_compile_options(flimfast_avx2 PRIVATE -Wa,-muse-unaligned-vector-move)
  target_compile_options(flimfast_avx512 PRIVATE -Wa,-muse-unaligned-vector-move)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/flimfast)
install(TARGETS flimfast EXPORT flimfast)
install(FILES ${PROJECT_SOURCE_DIR}/include/flimfast.h TYPE INCLUDE)
install(EXPORT flimfast NAMESPACE flimfast:: FILE flimfastConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(flimfastConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/flimfastConfigVersion.cmake DESTINATION ${package_folder})

# Paths are relative to the .pc file, so that an installed tree can be moved.
file(RELATIVE_PATH include_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(flimfast.pc.in flimfast.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/flimfast.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
