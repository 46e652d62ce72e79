# Most of a source's time goes to the headers of LibTorch, CAF and Catch2, so a folder's sources are compiled as one.
# CMake's UNITY_BUILD writes absolute paths, which would keep checkouts from sharing the compiler's cache.

# A run spends next to no time in these folders, and -O1 compiles them in 60% of the time.
set(troupe_cold_folders
  apps/cli apps/console engines/environments engines/hub engines/model/families engines/network engines/scripts
  pipelines/checkpoints pipelines/config pipelines/deploy pipelines/launch pipelines/monitor pipelines/plan pipelines/serve)

# A target that nothing builds. It keeps each source's own command in compile_commands.json, for editors and the linter.
function(troupe_keep_commands target)
  add_library(${target}_separately OBJECT EXCLUDE_FROM_ALL ${ARGN})
  foreach(property IN ITEMS COMPILE_DEFINITIONS COMPILE_FEATURES COMPILE_OPTIONS COMPILE_WARNING_AS_ERROR CXX_EXTENSIONS
      CXX_SCAN_FOR_MODULES EXPORT_COMPILE_COMMANDS INCLUDE_DIRECTORIES LINK_LIBRARIES)
    get_property(value TARGET ${target} PROPERTY ${property})
    set_property(TARGET ${target}_separately PROPERTY ${property} "${value}")
  endforeach()
endfunction()

function(troupe_join_now target)
  set(folders "")
  set(members "")
  get_property(sources TARGET ${target} PROPERTY SOURCES)
  foreach(source IN LISTS ARGN)
    get_property(options SOURCE ${source} PROPERTY COMPILE_OPTIONS)
    get_property(definitions SOURCE ${source} PROPERTY COMPILE_DEFINITIONS)
    if("${options}${definitions}" STREQUAL "")
      cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
      cmake_path(GET name PARENT_PATH folder)
      # In quotes, apps/cli/console.cpp would name the joined folder apps/console.
      string(APPEND text_of_${folder} "#include <${name}>\n")
      list(APPEND folders ${folder})
      list(APPEND members ${source})
    endif()
  endforeach()
  list(REMOVE_ITEM sources ${members})
  list(REMOVE_DUPLICATES folders)
  get_property(prologue TARGET ${target} PROPERTY TROUPE_JOINED_PROLOGUE)
  foreach(folder IN LISTS folders)
    set(joined ${CMAKE_BINARY_DIR}/troupe-joined/${folder}.cpp)
    file(CONFIGURE OUTPUT ${joined} CONTENT "${prologue}${text_of_${folder}}")
    # GCC takes an included source for a header, where an unnamed namespace would be a mistake.
    set_property(SOURCE ${joined} PROPERTY COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
    if(folder IN_LIST troupe_cold_folders AND NOT TROUPE_SANITIZE)
      set_property(SOURCE ${joined} APPEND PROPERTY COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O1>)
    endif()
    list(APPEND sources ${joined})
  endforeach()
  set_property(TARGET ${target} PROPERTY SOURCES ${sources})
  troupe_keep_commands(${target} ${members})
endfunction()

# Joins the given sources of the target, once all flags are known. A source with flags of its own stays apart.
function(troupe_join target)
  if(TROUPE_JOIN_SOURCES)
    list(JOIN ARGN "]] [[" sources)
    cmake_language(EVAL CODE "cmake_language(DEFER CALL troupe_join_now ${target} [[${sources}]])")
  endif()
endfunction()
