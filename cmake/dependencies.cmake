find_package(Threads REQUIRED)
find_package(spdlog REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(ftxui REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
find_package(protobuf CONFIG REQUIRED)

# Imports a library that ships no CMake package file.
function(troupe_import target header library)
  string(MAKE_C_IDENTIFIER ${target} name)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY ${library} REQUIRED)
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

troupe_import(CAF::core caf/all.hpp caf_core)
troupe_import(CAF::io caf/io/all.hpp caf_io)
troupe_import(CAF::openssl caf/openssl/all.hpp caf_openssl)
troupe_import(ZeroMQ::ZeroMQ zmq.hpp zmq)
troupe_import(xxHash::xxhash xxhash.h xxhash)
troupe_import(GMP::C gmp.h gmp)
troupe_import(GMP::GMP gmpxx.h gmpxx)
target_link_libraries(GMP::GMP INTERFACE GMP::C)
troupe_import(PCRE2::PCRE2 pcre2.h pcre2-8)
troupe_import(utf8proc::utf8proc utf8proc.h utf8proc)
target_compile_definitions(PCRE2::PCRE2 INTERFACE PCRE2_CODE_UNIT_WIDTH=8)

# Arrow's package files ask for every library that it was built with.
if(TROUPE_PARQUET)
  troupe_import(Arrow::Arrow arrow/array.h arrow)
  troupe_import(Parquet::Parquet parquet/arrow/reader.h parquet)
  target_link_libraries(Parquet::Parquet INTERFACE Arrow::Arrow)
endif()

# Its package file insists on Boost, which the headers do not need.
find_path(MSGPACK_INCLUDE_DIR msgpack.hpp REQUIRED)
add_library(msgpack::msgpack INTERFACE IMPORTED)
target_include_directories(msgpack::msgpack INTERFACE ${MSGPACK_INCLUDE_DIR})
target_compile_definitions(msgpack::msgpack INTERFACE MSGPACK_NO_BOOST)

# Only Boost's headers are needed, and those come without a package file.
find_path(BOOST_INCLUDE_DIR boost/beast.hpp REQUIRED)
add_library(troupe_boost INTERFACE IMPORTED)
target_include_directories(troupe_boost INTERFACE ${BOOST_INCLUDE_DIR})

include(${CMAKE_CURRENT_LIST_DIR}/libtorch.cmake)

# Debian's CAF has no run path, so by itself it would load the system's libssl, which is too old for libcurl.
target_link_libraries(CAF::openssl INTERFACE "-Wl,--push-state,--no-as-needed,${OPENSSL_SSL_LIBRARY},--pop-state")
