#pragma once

/// Runs, engines and registries. It needs neither CAF's headers nor LibTorch's.

#include "apps/cli/program.h"
#include "engines/algorithms/advantage.h"
#include "engines/algorithms/loss_registry.h"
#include "engines/data/prompt_source.h"
#include "engines/environments/environment.h"
#include "engines/inference/inference_engine.h"
#include "engines/rewards/reward.h"
#include "engines/support/interrupt.h"
#include "engines/text/text_codec.h"
#include "engines/training/training_engine.h"
#include "pipelines/job.h"
