# CPack's archive: the program with every shared library that it needs but the C library, to run wherever it lies.
troupe_install_program(COMPONENT archive EXCLUDE_FROM_ALL)

# MKL opens these by name, for the processor that it finds.
find_library(TROUPE_MKL_CORE NAMES mkl_core libmkl_core.so.3 libmkl_core.so.2)
cmake_path(GET TROUPE_MKL_CORE PARENT_PATH mkl_folder)
file(GLOB opened_at_run_time ${mkl_folder}/libmkl_*.so.*)
list(FILTER opened_at_run_time INCLUDE REGEX "/libmkl_(vml_.*|avx.*|def|mc3)\\.so")

troupe_bundle(COMPONENT archive FOLDER ${CMAKE_INSTALL_LIBDIR}/troupe ALSO ${opened_at_run_time})

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME troupe-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};${PROJECT_NAME};archive;/")
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
