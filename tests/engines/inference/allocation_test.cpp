#include <cstdlib>
#include <new>

#include "engines/inference/inference_engine.h"
#include "engines/ops/cpu/instruction_set.h"
#include "engines/text/text_codec.h"
#include "engines/weights/model_io.h"
#include "tests/helpers/small_model.h"

namespace {
thread_local std::int64_t allocations = 0;
}  // namespace

// Every new tensor comes through here too, for its header.
void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept {
  std::free(memory);
}
void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace troupe {
namespace {

TEST_CASE("A steady decode step allocates only its list of drawn tokens") {
  if (cpu_kernels() == nullptr) SKIP("LibTorch's operations allocate their results");
  for (const char* family : {"llama", "qwen3", "gpt2"}) {
    INFO(family);
    const ModelSource model = testing::small_model(family);
    const auto engine = inference_engines().make(
        "paged", {.model = model, .text = std::make_shared<TextCodec>(model.name, model.files)});
    engine->install({.tensors = load_policy(model, {}, 0)});
    engine->submit(
        {.prompt = {1, 2, 3}, .draws = std::vector<Draw>(4, {.max_new_tokens = 100}), .sampling = {.ignore_eos = true}},
        {});
    // From the 35th token to the 45th, no response's lists double and none needs a page.
    for (int token = 0; token < 35; ++token) engine->step();
    const std::int64_t before = allocations;
    for (int token = 0; token < 10; ++token) engine->step();
    const std::int64_t made = allocations - before;
    CHECK(made == 10);
  }
}

}  // namespace
}  // namespace troupe
