# A wheel is built with the pinned compilers and libraries, which this installs into .deps/, and with pip's PyTorch.
execute_process(COMMAND bash -ec "source scripts/lib/environment.sh; ensure_environment wheel; ensure_environment nvcc; echo \"$deps\""
  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} OUTPUT_VARIABLE deps OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('torch').origin)"
  OUTPUT_VARIABLE torch_module OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
get_filename_component(site_packages ${torch_module}/../.. ABSOLUTE)
# pip has a new folder for each build. Behind a link, the compiler's cache serves them all.
file(CREATE_LINK ${site_packages} ${CMAKE_BINARY_DIR}/site-packages SYMBOLIC)

set(TROUPE_WHEEL_TORCH ${CMAKE_BINARY_DIR}/site-packages/torch)
set(TROUPE_WHEEL_LIBRARIES ${deps}/wheel)
set(CMAKE_PREFIX_PATH ${TROUPE_WHEEL_LIBRARIES} ${TROUPE_WHEEL_TORCH})
set(CMAKE_CXX_COMPILER ${deps}/wheel/bin/x86_64-conda-linux-gnu-g++)
set(CMAKE_CXX_COMPILER_LAUNCHER ${deps}/wheel/bin/ccache base_dir=${CMAKE_SOURCE_DIR} compiler_check=content depend_mode=true)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "")
set(CUDAToolkit_ROOT ${deps}/nvcc/targets/x86_64-linux)
set(TROUPE_NVCC ${deps}/nvcc/bin/nvcc CACHE FILEPATH "")
set(TROUPE_FLASHINFER ${deps}/nvcc/flashinfer/data CACHE PATH "")
set(TROUPE_TESTS OFF CACHE BOOL "")
