#pragma once

#include <catch2/catch_test_macros.hpp>

#include <cmath>
#include <string>
#include <vector>

#include "engines/hub/model_source.h"
#include "engines/support/random.h"
#include "messages/weights.h"

namespace troupe::testing {

/// builtin:tiny's tokenizer (ids 0 to 9 are the digits, 15 stops) on a model with ragged sizes and sharp attention.
/// `extra` is JSON members that replace the config's.
inline ModelSource small_model(const std::string& family = "llama", const std::string& extra = "") {
  const std::string sizes = family == "gpt2" ? R"("n_embd": 36, "n_head": 3, "n_layer": 2, "n_positions": 1024)"
                                             : R"("hidden_size": 36, "intermediate_size": 50, "num_hidden_layers": 2,
      "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 20, "max_position_embeddings": 1024)";
  std::string blocks;
  if (family.starts_with("qwen3_5")) {
    blocks += R"(, "partial_rotary_factor": 0.5, "linear_num_key_heads": 4, "linear_num_value_heads": 8,
        "linear_key_head_dim": 6, "linear_value_head_dim": 10, "full_attention_interval": 2)";
  }
  if (family == "qwen3_5_text") blocks += R"(, "num_hidden_layers": 3)";  // The last is then a delta layer.
  if (family.find("_moe") != std::string::npos) {
    blocks += R"(, "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 13,
        "shared_expert_intermediate_size": 22)";
  }
  ModelSource source = open_model("builtin:tiny");
  source.files["config.json"] = R"({"model_type": ")" + family + "\", " + sizes + blocks +
                                R"(, "vocab_size": 21, "initializer_range": 0.2, "eos_token_id": 15)" +
                                (extra.empty() ? "" : ", " + extra) + "}";
  return source;
}

inline std::vector<Token> random_tokens(std::size_t count, std::uint64_t seed) {
  std::vector<Token> tokens;
  while (tokens.size() < count) tokens.push_back(static_cast<Token>(random_bits({seed, tokens.size()}) % 21));
  return tokens;
}

inline void check_close(const std::vector<float>& actual, const std::vector<float>& expected, double tolerance = 1e-4) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t at = 0; at < actual.size(); ++at) REQUIRE(std::abs(actual[at] - expected[at]) <= tolerance);
}

inline bool same_tensors(const NamedTensors& a, const NamedTensors& b) {
  if (a.names() != b.names()) return false;
  for (const std::string& name : a.names()) {
    if (a.read(name).values != b.read(name).values) return false;
  }
  return true;
}

}  // namespace troupe::testing
