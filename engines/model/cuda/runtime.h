#pragma once

#include "engines/model/gpu_survey.h"

/// These exist only where TROUPE_CUDA is defined.
namespace troupe::cuda {

/// Makes no context on any GPU.
GpuSurvey survey_gpus();

void release_cached_memory();

}  // namespace troupe::cuda
