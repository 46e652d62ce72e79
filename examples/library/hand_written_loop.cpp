// Synchronous GRPO over the engines, with no actor.
// Usage: hand_written_loop configs/tiny.yaml

#include <troupe/troupe.h>

#include <iostream>

namespace {

constexpr std::uint64_t samples = 8;

/// Scores a group, adds it to the batch, and returns its mean reward.
double add_group(const troupe::Prompt& prompt, const troupe::SampledGroup& group, troupe::Reward& reward,
                 troupe::TrainingBatch& batch) {
  troupe::ScoreRequest request{.prompt = prompt.text, .label = prompt.label};
  for (const troupe::Response& response : group.responses) request.responses.push_back(response.text);
  const std::vector<troupe::Score> scores = reward.score(request);
  double mean = 0;
  for (const troupe::Score& score : scores) mean += score.reward / samples;

  troupe::TrainingGroup& trained = batch.groups.emplace_back(troupe::TrainingGroup{.prompt = prompt.tokens});
  for (std::size_t i = 0; i < samples; ++i) {
    const troupe::Response& response = group.responses[i];
    const std::vector<float> advantages(response.tokens.size(), static_cast<float>(scores[i].reward - mean));
    trained.responses.push_back(
        {.tokens = response.tokens,
         .weights = std::vector<float>(response.tokens.size(), 1.0F),
         .columns = {{troupe::column::advantages, advantages}, {troupe::column::sampler_logprobs, response.logprobs}}});
  }
  return mean;
}

}  // namespace

int main(int argc, char** argv) {
  troupe::Job job(argc > 1 ? argv[1] : "configs/tiny.yaml", {}, troupe::RunFolderUse::none);
  const auto sampler = job.make_inference_engine();
  const auto reward = job.make_reward();
  const auto policy = job.make_policy();
  const auto loss = troupe::losses().make("ppo", {});
  const troupe::PromptSource& prompts = job.prompts();

  std::uint64_t seed = 0;
  for (std::int64_t step = 1; step <= job.steps(); ++step) {
    sampler->install({.version = step - 1, .tensors = policy->snapshot()});
    for (std::size_t row = 0; row < prompts.size(); ++row) {
      troupe::SampleRequest request{.id = row, .prompt = prompts.at(row).tokens};
      for (std::uint64_t i = 0; i < samples; ++i) request.draws.push_back({.seed = ++seed, .max_new_tokens = 1});
      sampler->submit(request, std::nullopt);
    }
    troupe::TrainingBatch batch;
    double sum = 0;
    while (sampler->has_work()) {
      for (const troupe::SampledGroup& group : sampler->step().finished) {
        sum += add_group(prompts.at(group.id), group, *reward, batch);
      }
    }
    policy->accumulate(batch, *loss);
    policy->step({.optimizer = {.lr = 3e-4}, .denominator = static_cast<double>(prompts.size() * samples)});
    std::cout << "step " << step << ": reward " << sum / static_cast<double>(prompts.size()) << '\n';
  }
}
