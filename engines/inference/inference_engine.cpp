#include "engines/inference/inference_engine.h"

#include <algorithm>

#include "engines/inference/page_pool.h"
#include "engines/inference/paged_engine.h"
#include "messages/stored_tensors.h"

namespace troupe {

std::shared_ptr<const NamedTensors> InferenceEngine::prepare(const std::shared_ptr<const NamedTensors>& tensors) const {
  return store_tensors(*tensors);
}

Registry<InferenceEngine, InferenceEngineSettings>& inference_engines() {
  static Registry<InferenceEngine, InferenceEngineSettings> registry("inference engine",
                                                                     {{"paged", make_paged_engine}});
  return registry;
}

std::int64_t min_kv_cache_bytes(std::int64_t kv_bytes_per_token, std::int64_t prompt_tokens,
                                std::int64_t max_new_tokens, std::int64_t state_bytes) {
  const std::int64_t pages = (pages_for(prompt_tokens) + pages_for(max_new_tokens)) * page_tokens * kv_bytes_per_token;
  // States take up to half the budget, and at least the prompt's and the response's.
  return pages + (state_bytes > 0 ? std::max(pages, 2 * state_bytes) : 0);
}

}  // namespace troupe
