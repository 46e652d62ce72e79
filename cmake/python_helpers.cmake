# Puts the modules of python/ and the W&B follower into the program, so that a user's script can import them wherever the program runs.
function(troupe_embed_python target)
  file(GLOB helpers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/*.py)
  list(APPEND helpers ${PROJECT_SOURCE_DIR}/scripts/follow_wandb.py)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${helpers})
  foreach(helper IN LISTS helpers)
    cmake_path(GET helper FILENAME name)
    file(READ ${helper} text)
    string(APPEND files "      {\"${name}\", R\"python(${text})python\"},\n")
  endforeach()
  set(source ${PROJECT_BINARY_DIR}/embedded_python.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include "engines/scripts/python_helpers.h"

// NOLINTNEXTLINE(readability-function-size): its lines are the files' text.
std::span<const troupe::EmbeddedFile> troupe::python_helpers() {
  static constexpr EmbeddedFile files[] = {
@files@  };
  return files;
}
]])
  target_sources(${target} PRIVATE ${source})
endfunction()
