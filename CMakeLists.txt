cmake_minimum_required(VERSION 3.18...3.31)
project(shardfeed LANGUAGES CXX)

option(SHARDFEED_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp native/bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_core PRIVATE native)
target_compile_options(_core PRIVATE -Wall -Wextra -Wshadow -fno-strict-aliasing
                       $<$<BOOL:${SHARDFEED_WERROR}>:-Werror>)

install(TARGETS _core LIBRARY DESTINATION shardfeed)
