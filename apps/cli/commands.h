#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "messages/sampling.h"
#include "pipelines/config/config.h"

/// Each command returns its exit status. It throws InputError for the user's mistakes, and anything else for failures.
namespace troupe {

namespace exit_status {
inline constexpr int done = 0;
inline constexpr int failed = 1;
inline constexpr int bad_input = 2;
inline constexpr int stopped_and_saved = 75;
}  // namespace exit_status

struct ConfigArguments {
  std::string file;
  std::vector<std::string> overrides;
  bool resume = false;
};

int train_command(const ConfigArguments& arguments);
int check_command(const ConfigArguments& arguments);
int config_command(const ConfigArguments& arguments);
int eval_command(const ConfigArguments& arguments);
int serve_command(const ConfigArguments& arguments);

struct GenerateArguments {
  std::string model;
  std::int32_t max_new_tokens = RolloutSettings().max_new_tokens;
  SamplingSettings sampling;
  std::int64_t seed = 0;
  DataSettings data;
  GeneratorConfig generator;
  int threads = 0;
  std::optional<DeviceKind> device;
  std::optional<ComputeType> dtype;
};

int generate_command(GenerateArguments arguments);
int tokenize_command(const std::string& model);

}  // namespace troupe
