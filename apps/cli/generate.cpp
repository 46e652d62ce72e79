#include <nlohmann/json.hpp>

#include <exception>
#include <map>

#include "apps/cli/commands.h"
#include "apps/cli/json_input.h"
#include "apps/console/terminal.h"
#include "engines/data/prompt_format.h"
#include "engines/data/row.h"
#include "engines/devices/devices.h"
#include "engines/inference/paged_engine.h"
#include "engines/ops/cpu/thread_pool.h"
#include "engines/support/random.h"
#include "engines/text/text_codec.h"
#include "pipelines/config/paths.h"
#include "pipelines/deploy/engines.h"
#include "pipelines/plan/hardware.h"
#include "pipelines/run_folder/run_recorder.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

/// Feeds the engine as lines arrive, and prints the answers in the lines' order.
class Answerer {
 public:
  Answerer(const GenerateArguments& arguments, const PromptFormat& format, InferenceEngine& engine)
      : arguments_(arguments), format_(format), engine_(engine) {}

  /// A bad line ends the input, but is reported only once the lines before it are answered.
  void run() {
    for (read_ahead(); engine_.has_work(); read_ahead()) {
      for (SampledGroup& group : engine_.step().finished) finished_[group.id] = std::move(group.responses.at(0));
      print_finished();
    }
    if (bad_line_) std::rethrow_exception(bad_line_);
  }

 private:
  void read_ahead() {
    const auto submit = [this](const Json& line) { engine_.submit(make_request(line), std::nullopt); };
    try {
      while (!bad_line_ && in_engine() < 2 * arguments_.generator.max_batch.value &&
             input_.next(!engine_.has_work(), submit)) {
        ++submitted_;
      }
    } catch (const InputError&) {
      bad_line_ = std::current_exception();
    }
  }

  [[nodiscard]] std::int64_t in_engine() const {
    return static_cast<std::int64_t>(submitted_ - printed_ - finished_.size());
  }

  [[nodiscard]] SampleRequest make_request(const Json& line) const {
    if (!line.contains("prompt")) throw InputError(R"(has no "prompt"; write {"prompt": "..."})");
    const std::uint64_t seed = random_bits({static_cast<std::uint64_t>(arguments_.seed), submitted_});
    const std::string fields = line.dump();
    return {.id = submitted_,
            .prompt = format_.make(line["prompt"], Row(fields)).tokens,
            .draws = {{.seed = seed, .max_new_tokens = arguments_.max_new_tokens}},
            .sampling = arguments_.sampling};
  }

  void print_finished() {
    while (const auto node = finished_.extract(printed_)) {
      const Response& response = node.mapped();
      const Json answer = {{"response", response.text},
                           {"response_ids", response.tokens},
                           {"logprobs", response.logprobs},
                           {"finish", finish_name(response.finish)}};
      print_result(answer.dump() + '\n');
      ++printed_;
    }
  }

  const GenerateArguments& arguments_;
  const PromptFormat& format_;
  InferenceEngine& engine_;
  JsonInput input_;
  std::uint64_t submitted_ = 0;
  std::uint64_t printed_ = 0;
  std::map<std::uint64_t, Response> finished_;
  std::exception_ptr bad_line_;
};

PromptFormat prompt_format(DataSettings settings, const OpenModel& model) {
  settings.chat_template = settings.chat_template && model.text->has_chat_template();
  if (settings.system_prompt && !settings.chat_template) {
    throw InputError("--system-prompt: " + model.source.name + " has no chat template; put that text in each prompt");
  }
  return {settings, model.text};
}

/// Rewrites config keys in errors, such as `run.device`, as this command's options.
Placement placement_of(const GenerateArguments& arguments) try {
  if (arguments.generator.quantization == Quantization::none) {
    return choose_placement(arguments.device, arguments.dtype);
  }
  const Placement placement = choose_placement(arguments.device.value_or(DeviceKind::cpu), arguments.dtype);
  if (!can_quantize(placement)) {
    throw InputError("--quantization: int8 is for a CPU with AVX2 or AVX-512; leave it out");
  }
  return placement;
} catch (const InputError& error) {
  std::string problem = error.what();
  for (const std::string option : {"device", "dtype"}) {
    const std::string key = "run." + option + ":";
    while (problem.find(key) != std::string::npos) problem.replace(problem.find(key), key.size(), "--" + option);
  }
  throw InputError(problem);
}

}  // namespace

int generate_command(GenerateArguments arguments) {
  limit_cores(arguments.threads);
  const Placement placement = placement_of(arguments);
  if (placement.device == DeviceKind::cuda) use_gpu_sizes(arguments.generator);
  const std::string path = resolve_model_path(arguments.model, std::filesystem::current_path());
  const OpenModel model = open_checked_model(path, WeightAccess::download);
  const PromptFormat format = prompt_format(arguments.data, model);
  const auto engine = make_inference_engine(model, arguments.generator, placement);
  engine->install({.tensors = load_policy(model.source, placement, arguments.seed)});
  Answerer(arguments, format, *engine).run();
  return exit_status::done;
}

}  // namespace troupe
