#include "pipelines/plan/sft_plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "engines/data/examples.h"
#include "engines/data/joined_sources.h"
#include "engines/data/preference_pairs.h"
#include "engines/text/text_codec.h"
#include "pipelines/config/sources.h"
#include "pipelines/plan/attempt.h"
#include "pipelines/sft/batches.h"

namespace troupe {
namespace {

std::string describe_learnt_parts(const Example& example, const TextCodec& codec) {
  std::string text;
  const auto& mask = example.mask;
  for (auto first = std::ranges::find(mask, 1); first != mask.end();) {
    const auto end = std::find(first, mask.end(), 0);
    const std::span<const Token> part = std::span(example.tokens).subspan(first - mask.begin(), end - first);
    const auto stop = std::ranges::find_first_of(part, codec.stop_tokens());
    const std::string rest = codec.decode(std::span(stop, part.end()));
    text += fmt::format("learnt: '{}{}'{}\n", codec.spell(std::span(part.begin(), stop)), rest,
                        stop != part.end() ? " and a stop token" : "");
    first = std::find(end, mask.end(), 1);
  }
  return text;
}

}  // namespace

void plan_examples(RunPlan& plan, Purpose purpose, Diagnostics& diagnostics) {
  Config& config = plan.config;
  const std::int64_t context = plan.policy.summary.context_length;
  const SupervisedConfig& passes = config.supervised();
  if (const std::string key = kind_name(config.kind) + ".max_tokens"; passes.max_tokens > context) {
    diagnostics.refuse(config.place(key), key,
                       fmt::format("is more than the model's context; give at most {}", context));
  }
  const auto max_tokens = static_cast<std::size_t>(std::min(context, passes.max_tokens.value_or(context)));
  const auto load = [&](const std::string& section, const DataSource& source, const std::string& name) {
    const std::string key = source_key(section, name);
    LoadedExamples loaded;
    attempt(config, diagnostics, key, [&] {
      loaded = (trains_on_pairs(config.kind) ? load_pairs : load_examples)(source, data_settings_of(config, name),
                                                                           plan.policy.text, max_tokens);
    });
    for (const std::string& warning : loaded.warnings) diagnostics.warn(config.place(key), key, warning);
    plan.data_summaries[key] = loaded.summary;
    return loaded.examples;
  };

  if (purpose == Purpose::train && !diagnostics.refused("data.train")) {
    std::vector<std::shared_ptr<const ExampleSource>> parts;
    parts.reserve(config.train_data.size());
    for (const auto& [name, source] : config.train_data) parts.push_back(load("data.train", source.path, name));
    if (!diagnostics.refused("data.train")) plan.sft.train = join_examples(std::move(parts));
  }
  if (plan.sft.train && !config.places.contains("run.steps")) {
    config.rl.steps = passes.epochs * steps_per_epoch(*plan.sft.train, passes.batch_size);
  }
  for (const auto& [name, source] : config.eval_data) {
    if (auto examples = load("data.eval", source, name)) plan.sft.eval.push_back({name, std::move(examples)});
  }
}

SftSettings sft_settings(const Config& config) {
  return {.steps = config.rl.steps,
          .batch_size = config.supervised().batch_size,
          .seed = config.rl.seed,
          .shuffle = config.rl.shuffle,
          .policy = config.rl.policy,
          .eval_every = config.rl.eval.every,
          .checkpoint_every = config.rl.checkpoint_every,
          .saves_best = config.rl.saves_best,
          .eval_max_rows = config.rl.eval.max_rows};
}

std::string describe_examples(const RunPlan& plan) {
  const SftData& data = plan.sft;
  std::string text = data.train ? fmt::format("steps: {}\n", plan.config.rl.steps) : "";
  const Example first = (data.train ? data.train : data.eval.front().examples)->at(0);
  text += fmt::format("first example, as the model sees it ({} tokens):\n-----\n{}\n-----\n", first.tokens.size(),
                      first.text);
  const TextCodec& codec = *plan.policy.text;
  if (first.rejected.empty()) return text + describe_learnt_parts(first, codec);
  const auto chosen = std::span(first.tokens).last(std::ranges::count(first.mask, 1));
  return text + fmt::format("chosen: '{}'\nrejected: '{}'\n", codec.spell(chosen), codec.spell(first.rejected));
}

}  // namespace troupe
