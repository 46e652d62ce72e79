# CAF under ThreadSanitizer, for scripts/sanitize. The sanitizer must see the atomics of CAF's mailboxes, or it takes
# every message for a race. CAF's own build has no precompiled header, and takes several times as long.
cmake_minimum_required(VERSION 3.25)
project(InstrumentedCaf LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_path(CAF_INCLUDE_DIR caf/all.hpp REQUIRED)
include_directories(SYSTEM ${CAF_INCLUDE_DIR})
add_compile_options(-O0 -g1 -w -fsanitize=thread)
add_compile_definitions(_GLIBCXX_NO_ASSERTIONS)

foreach(part IN ITEMS core io openssl)
  file(GLOB_RECURSE sources ${CAF_SOURCE}/libcaf_${part}/src/*.cpp)
  add_library(caf_${part} STATIC ${sources})
endforeach()
target_precompile_headers(caf_core PRIVATE <cstdint> <limits> <caf/all.hpp>)
target_precompile_headers(caf_io REUSE_FROM caf_core)
target_precompile_headers(caf_openssl REUSE_FROM caf_core)
