# Adds the GPU kernels to troupe_ops. nvcc is called directly, so that a program that links Troupe need not have it.
if(NOT TROUPE_CUDA)
  return()
endif()

set(TROUPE_CUDA_ARCHITECTURES "75;80;90;100;120" CACHE STRING "The compute capabilities for which kernels are compiled")
find_program(TROUPE_NVCC nvcc HINTS ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} /usr/local/cuda PATH_SUFFIXES bin)
find_path(TROUPE_FLASHINFER include/flashinfer/attention/prefill.cuh DOC "flashinfer/data of flashinfer-python 0.7.8")

function(troupe_nvcc name)
  set(source ${PROJECT_SOURCE_DIR}/engines/ops/cuda/kernels/${name}.cu)
  set(object ${PROJECT_BINARY_DIR}/${name}.cu.o)
  list(TRANSFORM TROUPE_CUDA_ARCHITECTURES REPLACE ".+" "-gencode=arch=compute_\\0,code=sm_\\0" OUTPUT_VARIABLE cards)
  # The newest also goes in as PTX, which the driver compiles for a later card.
  list(GET TROUPE_CUDA_ARCHITECTURES -1 newest)
  add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d COMMENT "Compiling ${name}.cu" VERBATIM
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER}
            ${TROUPE_NVCC} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -O3 -Xcompiler -fPIC --threads 0 ${cards}
            -gencode=arch=compute_${newest},code=compute_${newest} -I${PROJECT_SOURCE_DIR} ${ARGN}
            -MD -MF ${object}.d -c ${source} -o ${object})
  target_sources(troupe_ops PRIVATE ${object})
endfunction()

set(has_kernels false)
set(has_paged_attention false)
if(NOT TROUPE_NVCC)
  message(WARNING "Without nvcc a GPU runs no fused kernel of Troupe's, and is much slower. Set CUDAToolkit_ROOT.")
else()
  set(has_kernels true)
  troupe_nvcc(kernels)
  if(NOT TROUPE_FLASHINFER)
    message(WARNING "Without FlashInfer's headers a GPU decodes much more slowly. Set TROUPE_FLASHINFER; see docs/gpu.md.")
  else()
    set(has_paged_attention true)
    # FlashInfer needs the CCCL that comes with it, which is newer than the toolkit's.
    set(includes include cccl/libcudacxx/include cccl/cub cccl/thrust)
    list(TRANSFORM includes PREPEND -I${TROUPE_FLASHINFER}/)
    troupe_nvcc(paged_attention --expt-relaxed-constexpr ${includes})
  endif()
endif()
set_property(SOURCE engines/ops/cuda/runtime/runtime_backend.cpp
  PROPERTY COMPILE_DEFINITIONS TROUPE_NVCC=${has_kernels} TROUPE_FLASHINFER=${has_paged_attention})
