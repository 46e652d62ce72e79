# Compiles the kernels' inner loops once for each instruction set. cpu/instruction_set.cpp picks one at run time.
function(troupe_simd isa)
  add_library(troupe_${isa} OBJECT ${PROJECT_SOURCE_DIR}/engines/ops/cpu/simd/cpu_kernels.cpp)
  troupe_configure(troupe_${isa})
  troupe_make_relocatable(troupe_${isa})
  target_compile_definitions(troupe_${isa} PRIVATE TROUPE_ISA=${isa} TROUPE_ISA_NAME="${isa}")
  # Without contraction a row rounds the same way in every copy of a loop that the compiler makes.
  target_compile_options(troupe_${isa} PRIVATE -O3 -ffp-contract=off -fno-math-errno ${ARGN})
  target_sources(troupe_ops PRIVATE $<TARGET_OBJECTS:troupe_${isa}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  troupe_simd(avx2 -mavx2 -mfma)
  troupe_simd(avx512 -mavx512f -mavx512bw -mfma)
  troupe_simd(avx512_bf16 -mavx512f -mavx512bw -mavx512bf16 -mfma)
  target_sources(troupe_weight_sync PRIVATE engines/weight_sync/simd/checksum_avx2.cpp)
  set_source_files_properties(engines/weight_sync/simd/checksum_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
