#include "tests/cuda/host/cuda_on_host.h"
// The kernels need what that defines.
#include "engines/ops/cuda/kernels/kernels.cu"
