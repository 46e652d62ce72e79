#pragma once

#include "engines/inference/inference_engine.h"
#include "engines/text/text_codec.h"
#include "engines/weights/model_io.h"
#include "tests/engines/training/training_cases.h"

namespace troupe::testing {

/// A model whose head size suits the fused attention operators.
inline ModelSource fusable_model(const std::string& family) {
  if (family == "gpt2") return small_model(family, R"("n_embd": 48, "initializer_range": 0.1)");
  if (family == "gemma3_text") {
    return small_model(family,
                       R"("head_dim": 64, "initializer_range": 0.1, "sliding_window": 7, "sliding_window_pattern": 2)");
  }
  return small_model(family, std::string(R"("head_dim": 64, "initializer_range": 0.1)") +
                                 (family == "mistral" ? R"(, "sliding_window": 7)" : ""));
}

/// A generator with a group of three responses queued.
inline std::shared_ptr<InferenceEngine> busy_generator(const ModelSource& model, Placement placement,
                                                       const std::vector<Token>& prompt,
                                                       const SamplingSettings& sampling) {
  const auto engine = inference_engines().make("paged", {.model = model,
                                                         .text = std::make_shared<TextCodec>(model.name, model.files),
                                                         .placement = placement,
                                                         .kv_cache_bytes = 1 << 22});
  engine->install({.tensors = load_policy(model, placement, 0)});
  SampleRequest request{.prompt = prompt, .sampling = sampling, .record_routing = true};
  request.sampling.ignore_eos = true;
  for (std::uint64_t seed = 0; seed < 3; ++seed) request.draws.push_back({.seed = seed, .max_new_tokens = 20});
  engine->submit(request, {});
  return engine;
}

}  // namespace troupe::testing
