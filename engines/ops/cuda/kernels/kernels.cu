#include "engines/ops/cuda/kernels/activation.cuh"
#include "engines/ops/cuda/kernels/heads.cuh"
#include "engines/ops/cuda/kernels/norm.cuh"
#include "engines/ops/cuda/kernels/sampler.cuh"
#include "engines/ops/cuda/kernels/scores.cuh"

namespace troupe::cuda::TROUPE_SIDE {

const Launchers& launchers() {
  static constexpr Launchers all{.norm = launch_norm,
                                 .norm_backward = launch_norm_backward,
                                 .heads = launch_heads,
                                 .heads_backward = launch_heads_backward,
                                 .activation = launch_activation,
                                 .score = launch_score,
                                 .score_backward = launch_score_backward,
                                 .draw = launch_draw,
                                 .merge = launch_merge};
  return all;
}

}  // namespace troupe::cuda::TROUPE_SIDE
