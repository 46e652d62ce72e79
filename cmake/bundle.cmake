# troupe_bundle(COMPONENT name FOLDER folder [ALSO file...] [WITHOUT regex...] [RPATH entry...])
# Installs into `folder` every shared library that the installed program needs but the C library, and points it there.
function(troupe_bundle)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "COMPONENT;FOLDER" "ALSO;WITHOUT;RPATH")
  list(JOIN arg_RPATH ":" further)
  if(further)
    string(PREPEND further ":")
  endif()
  string(CONFIGURE [[
    if(POLICY CMP0207)
      cmake_policy(SET CMP0207 NEW)
    endif()
    set(prefix "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
    file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "$<TARGET_FILE:troupe>" RESOLVED_DEPENDENCIES_VAR needed
      CONFLICTING_DEPENDENCIES_PREFIX conflicting
      PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util))[.]so" @arg_WITHOUT@)
    foreach(name IN LISTS conflicting_FILENAMES)
      list(FILTER conflicting_${name} EXCLUDE REGEX "^(/usr)?/lib") # The program runs with the other one.
      list(APPEND needed ${conflicting_${name}})
    endforeach()
    # Each is copied under the name that is asked for, since a wheel cannot hold links.
    file(MAKE_DIRECTORY "${prefix}/@arg_FOLDER@")
    foreach(library IN LISTS needed ITEMS @arg_ALSO@)
      cmake_path(GET library FILENAME name)
      file(COPY_FILE "${library}" "${prefix}/@arg_FOLDER@/${name}")
    endforeach()
    file(RPATH_SET FILE "${prefix}/@CMAKE_INSTALL_BINDIR@/troupe" NEW_RPATH "$ORIGIN/../@arg_FOLDER@@further@")
  ]] code @ONLY)
  install(CODE "${code}" COMPONENT ${arg_COMPONENT} EXCLUDE_FROM_ALL)
endfunction()
