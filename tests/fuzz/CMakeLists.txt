# A project of its own, which scripts/fuzz builds with clang. Each fuzzer gets only the sources of its parser.
cmake_minimum_required(VERSION 3.25)
project(TroupeFuzzers LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
find_package(spdlog REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(nlohmann_json REQUIRED)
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

# parts(NAME PATTERN...): the sources that match, as a library.
function(parts name)
  list(TRANSFORM ARGN PREPEND ${root})
  list(TRANSFORM ARGN APPEND .cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} STATIC ${sources})
endfunction()

parts(base engines/support/files engines/support/durable engines/support/interrupt engines/support/secrets
  engines/text/utf8 engines/text/utf16 engines/text/regex engines/text/json_outline)
parts(template engines/text/jinja/* engines/text/chat_template engines/text/assistant_turns engines/text/verbatim)
parts(tokenizer engines/text/*tokenizer engines/text/added_tokens engines/text/bpe engines/text/byte_alphabet
  engines/text/decoder engines/text/normalizer engines/text/settings engines/text/word_cache engines/text/oniguruma
  engines/text/character_set)
parts(data engines/data/json_* engines/data/table_rows engines/data/text_stream engines/data/key_names engines/data/row)
parts(config pipelines/config/yaml pipelines/config/yaml_escapes pipelines/config/yaml_layout pipelines/config/encoding)
parts(safetensors engines/model/safetensors)
parts(messages messages/*)
parts(grader engines/rewards/math/*)

foreach(name IN ITEMS template tokenizer csv json config safetensors messages grader)
  string(REGEX REPLACE "^(csv|json)$" data library ${name})
  add_executable(fuzz_${name} fuzz_${name}.cpp)
  target_link_libraries(fuzz_${name} ${library} base)
endforeach()
target_link_libraries(template tokenizer base)
target_link_libraries(data template)
