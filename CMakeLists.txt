cmake_minimum_required(VERSION 3.18...3.31)
project(shardfeed LANGUAGES CXX)

option(SHARDFEED_WERROR "Treat warnings as errors" OFF)
option(SHARDFEED_REQUIRE_LIBJPEG "Fail without libjpeg-turbo, as a wheel must bundle it" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp native/bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_core PRIVATE native)
target_link_libraries(_core PRIVATE Python::NumPy)
target_compile_options(_core PRIVATE -Wall -Wextra -Wshadow -fno-strict-aliasing
                       $<$<BOOL:${SHARDFEED_WERROR}>:-Werror>)
# Lets the compiler turn comparisons of floats into vector instructions. No result changes.
set_source_files_properties(native/blur.cpp native/jitter.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

# Without libjpeg-turbo, JPEGs are decoded whole by simplejpeg, to the same pixels.
# Releases before 2.0.3 count as missing, since they crop some progressive files wrongly.
find_package(JPEG)
if(JPEG_FOUND)
  include(CheckCXXSourceCompiles)
  set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
  check_cxx_source_compiles([[
    #include <cstdio>
    #include <jpeglib.h>
    static_assert(LIBJPEG_TURBO_VERSION_NUMBER >= 2000003, "");
    int main() { jpeg_crop_scanline(nullptr, nullptr, nullptr); }
  ]] JPEG_IS_RECENT_TURBO)
endif()
if(JPEG_FOUND AND JPEG_IS_RECENT_TURBO)
  target_link_libraries(_core PRIVATE JPEG::JPEG)
  target_compile_definitions(_core PRIVATE SHARDFEED_LIBJPEG)
  set_target_properties(_core PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
elseif(SHARDFEED_REQUIRE_LIBJPEG)
  message(FATAL_ERROR "The headers of libjpeg-turbo 2.0.3 or later were not found.")
else()
  message(WARNING "The headers of libjpeg-turbo 2.0.3 or later were not found, so JPEGs will be decoded more slowly.")
endif()

# Without zlib, small PNGs are decoded by Pillow, to the same pixels.
find_package(ZLIB)
if(ZLIB_FOUND)
  target_link_libraries(_core PRIVATE ZLIB::ZLIB)
  target_compile_definitions(_core PRIVATE SHARDFEED_ZLIB)
else()
  message(WARNING "The headers of zlib were not found, so small PNGs will be decoded more slowly.")
endif()

install(TARGETS _core LIBRARY DESTINATION shardfeed)
