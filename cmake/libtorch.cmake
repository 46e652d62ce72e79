# Makes troupe_libtorch. With a CUDA build of LibTorch it sets TROUPE_CUDA and makes troupe_cuda, which adds the
# CUDA runtime, cuBLAS and NCCL. That build's package file insists on a whole CUDA toolkit, so it is not used.
add_library(troupe_libtorch INTERFACE IMPORTED)
set(TROUPE_CUDA OFF)

find_path(TROUPE_TORCH_PACKAGE TorchConfig.cmake HINTS ${Torch_DIR} ${Torch_ROOT} ${CMAKE_PREFIX_PATH}
  PATH_SUFFIXES share/cmake/Torch Torch)
get_filename_component(torch_root ${TROUPE_TORCH_PACKAGE}/../../.. ABSOLUTE)

# PyTorch's wheels and archives bring the headers of another fmt and protobuf, so those of the linked ones go first.
foreach(library IN ITEMS fmt::fmt protobuf::libprotobuf)
  if(TARGET ${library} AND EXISTS ${torch_root}/include/fmt)
    get_target_property(headers ${library} INTERFACE_INCLUDE_DIRECTORIES)
    if(NOT ${torch_root}/include IN_LIST headers)
      include_directories(BEFORE SYSTEM ${headers})
    endif()
  endif()
endforeach()

if(EXISTS ${torch_root}/lib/libtorch_cuda.so)
  # As pip, conda and NVIDIA's installer lay them out. What PyTorch gets from pip lacks crt/ and nv/.
  file(GLOB cuda_roots ${torch_root}/../nvidia/*)
  list(APPEND cuda_roots ${torch_root} ${torch_root}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux
    ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} /usr/local/cuda)
  set(cuda_includes "")
  set(cuda_missing "")
  foreach(header IN ITEMS cuda_runtime_api.h cublas_v2.h cusparse.h cusolverDn.h nccl.h crt/host_defines.h nv/target)
    string(MAKE_C_IDENTIFIER TROUPE_${header} name)
    find_path(${name} ${header} HINTS ${cuda_roots} PATH_SUFFIXES include NO_CMAKE_PATH)
    list(APPEND cuda_includes ${${name}})
    if(NOT ${name})
      list(APPEND cuda_missing ${header})
    endif()
  endforeach()
  find_library(TROUPE_CUDART NAMES cudart libcudart.so.13 libcudart.so.12 NAMES_PER_DIR
    HINTS ${cuda_roots} PATH_SUFFIXES lib lib64 NO_CMAKE_PATH)
  find_library(TROUPE_CUBLAS NAMES cublas libcublas.so.13 libcublas.so.12 NAMES_PER_DIR
    HINTS ${cuda_roots} PATH_SUFFIXES lib lib64 NO_CMAKE_PATH)
  find_library(TROUPE_NCCL NAMES nccl libnccl.so.2 NAMES_PER_DIR HINTS ${cuda_roots} PATH_SUFFIXES lib lib64 NO_CMAKE_PATH)
  if(cuda_missing OR NOT TROUPE_CUDART OR NOT TROUPE_CUBLAS OR NOT TROUPE_NCCL)
    message(WARNING "LibTorch has CUDA, but Troupe will not: it needs the headers and libraries of CUDA and NCCL. "
      "Missing headers: ${cuda_missing}. Libraries: ${TROUPE_CUDART}, ${TROUPE_CUBLAS}, ${TROUPE_NCCL}. Set CUDAToolkit_ROOT.")
  else()
    set(TROUPE_CUDA ON)
  endif()
endif()

if(NOT TROUPE_CUDA)
  find_package(Torch 2.10 REQUIRED)
  target_link_libraries(troupe_libtorch INTERFACE torch)
  target_include_directories(troupe_libtorch SYSTEM INTERFACE ${TORCH_INCLUDE_DIRS})
  return()
endif()

block()
  include(${TROUPE_TORCH_PACKAGE}/TorchConfigVersion.cmake)
  if(PACKAGE_VERSION VERSION_LESS 2.10)
    message(FATAL_ERROR "Troupe needs LibTorch 2.10 or newer, and ${torch_root} has ${PACKAGE_VERSION}")
  endif()
  message(STATUS "LibTorch ${PACKAGE_VERSION} with CUDA: ${torch_root}")
endblock()
target_include_directories(troupe_libtorch SYSTEM INTERFACE
  ${torch_root}/include ${torch_root}/include/torch/csrc/api/include)
target_compile_definitions(troupe_libtorch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO USE_C10D_NCCL)
# Loading libtorch_cuda registers the GPU's operators, whether or not a program names any of its symbols.
target_link_libraries(troupe_libtorch INTERFACE
  "-Wl,--push-state,--no-as-needed,${torch_root}/lib/libtorch_cuda.so,--pop-state"
  ${torch_root}/lib/libtorch_cpu.so ${torch_root}/lib/libc10_cuda.so ${torch_root}/lib/libc10.so)

add_library(troupe_cuda INTERFACE IMPORTED)
list(REMOVE_DUPLICATES cuda_includes)
target_include_directories(troupe_cuda SYSTEM INTERFACE ${cuda_includes})
target_compile_definitions(troupe_cuda INTERFACE TROUPE_CUDA)
target_link_libraries(troupe_cuda INTERFACE troupe_libtorch ${TROUPE_CUDART} ${TROUPE_CUBLAS} ${TROUPE_NCCL} ${CMAKE_DL_LIBS})
