# A project of its own, which scripts/fuzz builds with clang. Each fuzzer gets only the sources of its parser.
cmake_minimum_required(VERSION 3.25)
project(TroupeFuzzers LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
find_package(spdlog REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(protobuf CONFIG REQUIRED)
include(${root}cmake/protobuf.cmake)
foreach(name IN ITEMS pcre2-8 utf8proc z gmp gmpxx)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  link_libraries(${${name}_LIBRARY})
endforeach()
link_libraries(spdlog::spdlog yaml-cpp::yaml-cpp nlohmann_json::nlohmann_json)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
include_directories(${root})
add_compile_definitions(PCRE2_CODE_UNIT_WIDTH=8 MSGPACK_NO_BOOST _GLIBCXX_ASSERTIONS)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)
add_compile_options(-ffunction-sections)
add_link_options(LINKER:--gc-sections)

# parts(NAME PATTERN...): the sources that match, as a library.
function(parts name)
  list(TRANSFORM ARGN PREPEND ${root})
  list(TRANSFORM ARGN APPEND .cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} STATIC ${sources})
endfunction()

parts(base engines/support/files engines/support/durable engines/support/interrupt engines/support/secrets
  engines/support/json_outline engines/text/unicode/*)
parts(template engines/text/jinja/* engines/text/chat_template engines/text/assistant_turns engines/text/verbatim
  engines/text/turn_marks)
parts(tokenizer engines/text/tokenizer/*)
parts(data engines/data/json_* engines/data/table_rows engines/data/text_stream engines/data/key_names engines/data/row)
parts(config pipelines/config/yaml pipelines/config/yaml_escapes pipelines/config/yaml_layout pipelines/config/encoding)
parts(safetensors engines/weights/safetensors)
parts(messages messages/*)
parts(grader engines/rewards/math/*)
parts(chat engines/chat/api_request engines/chat/tool_calls engines/data/chat_messages engines/data/chat_checks)
parts(tinker apps/tinker/age apps/tinker/body_json apps/tinker/fields apps/tinker/json_forms apps/tinker/protobuf
  apps/tinker/tensor_reader pipelines/serve/datums pipelines/serve/loss_forms pipelines/serve/pass_plan
  pipelines/serve/results pipelines/serve/sample_records pipelines/serve/saved_models
  pipelines/driver/saving engines/support/open_folder)
troupe_protobuf(tinker ${root}apps/tinker/tinker.proto ${root}apps/tinker/protobuf.cpp)

# fuzzers(LIBRARY NAME...)
function(fuzzers library)
  foreach(name IN LISTS ARGN)
    add_executable(fuzz_${name} fuzz_${name}.cpp)
    target_link_libraries(fuzz_${name} ${library} base)
  endforeach()
endfunction()

foreach(name IN ITEMS template tokenizer config safetensors messages grader)
  fuzzers(${name} ${name})
endforeach()
fuzzers(data csv json)
fuzzers(chat chat_request tool_calls)
fuzzers(tinker tinker_json tinker_protobuf)
target_link_libraries(template tokenizer base)
target_link_libraries(data template)
target_link_libraries(chat data)
target_link_libraries(tinker PRIVATE OpenSSL::Crypto messages base)
# These sources also compute losses and write checkpoints, which takes LibTorch and which no parser reaches.
target_link_options(tinker INTERFACE LINKER:--unresolved-symbols=ignore-all)
