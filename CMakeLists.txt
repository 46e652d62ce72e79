cmake_minimum_required(VERSION 3.25)
project(Troupe VERSION 0.1.0 LANGUAGES CXX)

option(TROUPE_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_PARQUET "Read Parquet files, which needs Apache Arrow" ON)
option(TROUPE_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

# One library a folder, from the bottom up. Each may use only those before it.
troupe_library(messages PUBLIC msgpack::msgpack)
troupe_library(engines/support PUBLIC troupe_messages spdlog::spdlog)
troupe_library(engines/text PUBLIC troupe_support nlohmann_json::nlohmann_json PCRE2::PCRE2 utf8proc::utf8proc)
troupe_library(engines/hub PUBLIC troupe_support PRIVATE nlohmann_json::nlohmann_json CURL::libcurl OpenSSL::Crypto)
troupe_library(engines/comm PUBLIC troupe_support ZeroMQ::ZeroMQ
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto xxHash::xxhash)
troupe_library(engines/data PUBLIC troupe_text troupe_hub PRIVATE ZLIB::ZLIB xxHash::xxhash)
if(TROUPE_PARQUET)
  target_link_libraries(troupe_data PRIVATE Parquet::Parquet)
  set_source_files_properties(engines/data/parquet_rows.cpp PROPERTIES COMPILE_DEFINITIONS TROUPE_PARQUET)
endif()
troupe_library(engines/algorithms PUBLIC troupe_support troupe_libtorch)
troupe_library(engines/kernels PUBLIC troupe_support troupe_libtorch)
include(cmake/simd.cmake)
troupe_library(engines/model PUBLIC troupe_kernels troupe_hub nlohmann_json::nlohmann_json)
troupe_library(engines/inference PUBLIC troupe_model troupe_text)
troupe_library(engines/training PUBLIC troupe_model troupe_algorithms)
troupe_library(engines/rewards PUBLIC troupe_text PRIVATE troupe_training CURL::libcurl GMP::GMP)
include(cmake/python_helpers.cmake)
troupe_embed_python(troupe_rewards)
troupe_library(engines/environments PUBLIC troupe_data PRIVATE troupe_rewards)
troupe_library(actors PUBLIC troupe_inference troupe_training troupe_data troupe_rewards troupe_environments troupe_comm
  CAF::core CAF::io CAF::openssl)
troupe_library(pipelines PUBLIC troupe_actors PRIVATE yaml-cpp::yaml-cpp)
troupe_library(apps PUBLIC troupe_pipelines PRIVATE CLI11::CLI11 ftxui::component)

troupe_program(troupe SOURCES apps/main.cpp LINK troupe_apps)
include(cmake/library.cmake)

if(TROUPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
