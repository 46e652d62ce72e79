# This target gives the linter the examples' commands. installed.sh builds them, as a user does.
file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/library/*.cpp)
add_library(library_examples OBJECT EXCLUDE_FROM_ALL ${examples} send_message.cpp)
troupe_warn(library_examples)
target_compile_definitions(library_examples PRIVATE MESSAGE=ScoreRequest)
target_link_libraries(library_examples PRIVATE troupe::troupe)

set(tools
  SOURCE=${PROJECT_SOURCE_DIR} BUILD=${PROJECT_BINARY_DIR} CMAKE=${CMAKE_COMMAND} CPACK=${CMAKE_CPACK_COMMAND}
  GENERATOR=${CMAKE_GENERATOR} MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} CXX=${CMAKE_CXX_COMPILER}
  LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER} LINKER_TYPE=${CMAKE_LINKER_TYPE} BUILD_TYPE=${CMAKE_BUILD_TYPE}
  RELEASE_FLAGS=${CMAKE_CXX_FLAGS_RELEASE} WERROR=${TROUPE_WERROR})
string(REPLACE ";" "\\;" prefixes "${CMAKE_PREFIX_PATH}")
cmake_path(GET CMAKE_COMMAND PARENT_PATH tool_folder)
foreach(way IN ITEMS installed fetched archive)
  add_test(NAME package_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${way}.sh)
  set_tests_properties(package_${way} PROPERTIES TIMEOUT 3000 SKIP_RETURN_CODE 77 LABELS slow
    ENVIRONMENT "${tools};PREFIX_PATH=${prefixes}" ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${tool_folder})
endforeach()
