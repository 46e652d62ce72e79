#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <algorithm>
#include <sstream>

#include "tests/helpers/program.h"
#include "tests/helpers/saved_model.h"

namespace troupe::testing {
namespace {

const std::string qwen2_5_1_5b = R"({"model_type": "qwen2", "hidden_size": 1536, "intermediate_size": 8960,
    "num_hidden_layers": 28, "num_attention_heads": 12, "num_key_value_heads": 2, "vocab_size": 151936,
    "max_position_embeddings": 32768, "tie_word_embeddings": true})";
const std::string glm_z1_9b = R"({"model_type": "glm4", "hidden_size": 4096, "intermediate_size": 13696,
    "num_hidden_layers": 40, "num_attention_heads": 32, "num_key_value_heads": 2, "head_dim": 128,
    "vocab_size": 151552, "max_position_embeddings": 32768, "tie_word_embeddings": false})";
const std::string qwen3_8b = R"({"model_type": "qwen3", "hidden_size": 4096, "intermediate_size": 12288,
    "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128,
    "vocab_size": 151936, "max_position_embeddings": 40960, "tie_word_embeddings": false})";
const std::string qwen3_5_4b = R"({"model_type": "qwen3_5_text", "hidden_size": 2560, "intermediate_size": 9216,
    "num_hidden_layers": 32, "num_attention_heads": 16, "num_key_value_heads": 4, "vocab_size": 248320,
    "max_position_embeddings": 262144, "tie_word_embeddings": true})";
const std::string qwen3_30b_a3b = R"({"model_type": "qwen3_moe", "hidden_size": 2048, "num_hidden_layers": 48,
    "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128, "num_experts": 128, "num_experts_per_tok": 8,
    "moe_intermediate_size": 768, "vocab_size": 151936, "max_position_embeddings": 40960})";

struct Recipe {
  std::string name;
  std::string model_config;
  std::size_t gpus = 0;
  Texts for_estimate;
};

const std::vector<Recipe> recipes = {{"skyrl-gsm8k-grpo", qwen2_5_1_5b, 4},
                                     {"skyrl-gsm8k-ppo", qwen2_5_1_5b, 4},
                                     {"slime-glm-z1-9b-ppo", glm_z1_9b, 8},
                                     {"arctic-lora-sft", qwen3_8b, 8},
                                     {"arctic-lora-grpo", qwen3_8b, 8},
                                     {"qwen3.5-4b-lora-grpo",
                                      qwen3_5_4b,
                                      1,
                                      {"cluster={pools: {one: {devices: [0]}}, place: {policy: one, generator: one}}"}},
                                     {"qwen3-30b-a3b-grpo", qwen3_30b_a3b, 8, {"data.eval=null"}}};

struct RecipeFixture : ProgramFixture {
  /// The tiny tokenizer spells only digits, so the recipe's own data and prompt are set aside.
  [[nodiscard]] Texts arguments(const std::string& command, const Recipe& recipe, std::size_t tokens,
                                const Texts& overrides) const {
    const Json row = {{"prompt", std::string(tokens, '1')}, {"completion", std::string(tokens, '2')}, {"label", "2"}};
    write_file(folder / "rows.jsonl", row.dump() + "\n");
    Texts all = {command, source_dir() / "configs/recipes" / (recipe.name + ".yaml"), "run.dir=run",
                 "model.path=./model",
                 "data={train: rows.jsonl, eval: rows.jsonl, prompt_template: null, label_key: label}"};
    all.insert(all.end(), overrides.begin(), overrides.end());
    return all;
  }
};

TEST_CASE("every recipe is tested") {
  const std::filesystem::directory_iterator files(source_dir() / "configs/recipes");
  CHECK(std::distance(begin(files), end(files)) == std::ssize(recipes));
}

TEST_CASE_METHOD(RecipeFixture, "each recipe fits 80 GB cards by the estimate, which needs no weights") {
  const Recipe recipe = GENERATE(from_range(recipes));
  std::filesystem::create_directory(folder / "model");
  for (const auto& [name, text] : open_model("builtin:tiny").files) write_file(folder / "model" / name, text);
  write_file(folder / "model/config.json", recipe.model_config);

  Texts overrides = recipe.for_estimate;
  overrides.insert(overrides.end(), {"cluster.launcher=manual", "cluster.device_memory_gb=74.5"});
  const Result result = troupe(arguments("check", recipe, 1000, overrides));
  CAPTURE(recipe.name, result.out, result.err);
  CHECK_THAT(result.err, ContainsSubstring("has neither model.safetensors") && !ContainsSubstring("mistakes"));
  std::vector<double> peaks;
  std::istringstream lines(result.out);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("memory on GPU")) peaks.push_back(std::stod(line.substr(line.find("about ") + 6)));
  }
  REQUIRE(peaks.size() == recipe.gpus);
  CHECK(std::ranges::max(peaks) < 74.5);
}

TEST_CASE_METHOD(RecipeFixture, "each recipe takes two steps in its own layout, with a tiny model of its family") {
  const Recipe recipe = GENERATE(from_range(recipes));
  CAPTURE(recipe.name);
  save_small_model(folder / "model", Json::parse(recipe.model_config).at("model_type"),
                   R"("num_attention_heads": 8, "num_key_value_heads": 4)");

  succeed(arguments("train", recipe, 3,
                    {"run={steps: 2, device: cpu}", "sft.max_tokens=auto", "reward.kind=length",
                     "rollout={prompts_per_step: 4, max_new_tokens: 6}"}));
  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  REQUIRE(metrics.size() == 2);
  for (const Json& step : metrics) {
    CHECK(step.at("policy/grad_norm") > 0);
    if (recipe.name.ends_with("-ppo")) CHECK(step.at("critic/grad_norm") > 0);
    CHECK(step.value("offpolicy/logprob_gap", 0.0) < 0.01);
  }
  CHECK(std::filesystem::exists(folder / "run/model/model.safetensors"));
}

}  // namespace
}  // namespace troupe::testing
