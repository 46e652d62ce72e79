#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pipelines/config/rl_settings.h"

namespace troupe {

class ExampleSource;

struct SftSettings {
  std::int64_t steps = 0;  ///< 0 only evaluates.
  std::int64_t batch_size = 0;
  std::uint64_t seed = 0;
  bool shuffle = true;
  TrainerSettings policy;
  std::int64_t eval_every = 0;        ///< 0 evaluates only before the first step and after the last.
  std::int64_t checkpoint_every = 0;  ///< 0 saves only when the run ends or is told to.
  bool saves_best = false;            ///< Each evaluated step is offered as a checkpoint.
  std::optional<std::int64_t> eval_max_rows;
};

/// With several sources, each is also reported as `eval/NAME/...`.
struct EvalExamples {
  std::string name;
  std::shared_ptr<const ExampleSource> examples;
};

struct SftData {
  std::shared_ptr<const ExampleSource> train;
  std::vector<EvalExamples> eval;
};

}  // namespace troupe
