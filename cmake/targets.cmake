function(troupe_warn target)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF EXPORT_COMPILE_COMMANDS ON COMPILE_WARNING_AS_ERROR ${TROUPE_WERROR})
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
endfunction()

function(troupe_configure target)
  troupe_warn(${target})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O2>) # In a parent project with no build type.
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_compile_definitions(${target} PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
  if(TROUPE_SANITIZE)
    target_link_options(${target} PRIVATE -fsanitize=${TROUPE_SANITIZERS})
  endif()
  if(target IN_LIST TROUPE_SANITIZE)
    # CAF 0.17's own headers bind references to null and downcast half-built actors. GCC's warnings misfire here.
    target_compile_options(${target} PRIVATE -O0 -g1 -w -fsanitize=${TROUPE_SANITIZERS} -fno-sanitize=vptr,null)
    target_compile_definitions(${target} PRIVATE _GLIBCXX_NO_ASSERTIONS)
  endif()
endfunction()

# The libraries can go into a shared object. Nothing replaces their functions there, so those may still be inlined.
function(troupe_make_relocatable target)
  set_property(TARGET ${target} PROPERTY POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
endfunction()

# Makes troupe_<last part of folder> from the folder's sources. The other arguments go to target_link_libraries.
# Sources in cuda/ need a CUDA build of LibTorch. With one, a library that has them is compiled with TROUPE_CUDA defined.
function(troupe_library folder)
  cmake_path(GET folder FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$|/simd/")
  file(GLOB cuda_sources ${PROJECT_SOURCE_DIR}/${folder}/cuda/*.cpp)
  if(name STREQUAL "ops") # Its cuda/ calls only ATen, so every build has that.
    file(GLOB cuda_sources ${PROJECT_SOURCE_DIR}/${folder}/cuda/runtime/*.cpp)
  endif()
  list(REMOVE_ITEM sources ${cuda_sources})
  add_library(troupe_${name} STATIC ${sources})
  troupe_configure(troupe_${name})
  troupe_make_relocatable(troupe_${name})
  troupe_join(troupe_${name} ${sources})
  target_link_libraries(troupe_${name} ${ARGN})
  if(TROUPE_CUDA AND cuda_sources)
    target_sources(troupe_${name} PRIVATE ${cuda_sources})
    target_link_libraries(troupe_${name} PRIVATE troupe_cuda)
    set_property(GLOBAL APPEND PROPERTY troupe_cuda_libraries troupe_${name})
  endif()
  set_property(GLOBAL APPEND PROPERTY troupe_libraries troupe_${name})
endfunction()

function(troupe_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  troupe_configure(${name})
  target_link_libraries(${name} PRIVATE ${arg_LINK})
endfunction()
