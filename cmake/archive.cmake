# CPack's archive: the program with every shared library that it needs but the C library, to run wherever it lies.
set(archive COMPONENT archive EXCLUDE_FROM_ALL)
set(bundle ${CMAKE_INSTALL_LIBDIR}/troupe)
troupe_install_program(${archive})

# MKL opens these by name, for the processor that it finds.
find_library(TROUPE_MKL_CORE NAMES mkl_core libmkl_core.so.3 libmkl_core.so.2)
cmake_path(GET TROUPE_MKL_CORE PARENT_PATH mkl_folder)
file(GLOB opened_at_run_time ${mkl_folder}/libmkl_*.so.*)
list(FILTER opened_at_run_time INCLUDE REGEX "/libmkl_(vml_.*|avx.*|def|mc3)\\.so")

install(CODE "
  set(bundle \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${bundle}\")
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES \"$<TARGET_FILE:troupe>\" RESOLVED_DEPENDENCIES_VAR needed
    CONFLICTING_DEPENDENCIES_PREFIX conflicting
    PRE_EXCLUDE_REGEXES \"^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util))[.]so\")
  foreach(name IN LISTS conflicting_FILENAMES)
    list(FILTER conflicting_\${name} EXCLUDE REGEX \"^(/usr)?/lib\") # The program runs with the other one.
    list(APPEND needed \${conflicting_\${name}})
  endforeach()
  file(INSTALL \${needed} ${opened_at_run_time} DESTINATION \${bundle} FOLLOW_SYMLINK_CHAIN MESSAGE_NEVER)
  file(RPATH_SET FILE \"\${bundle}/../../${CMAKE_INSTALL_BINDIR}/troupe\" NEW_RPATH \"\\\$ORIGIN/../${bundle}\")
" ${archive})

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME troupe-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};${PROJECT_NAME};archive;/")
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
