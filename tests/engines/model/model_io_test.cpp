#include "engines/model/model_io.h"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <functional>

#include "engines/model/safetensors.h"
#include "engines/support/error.h"
#include "engines/support/files.h"
#include "tests/helpers/small_model.h"
#include "tests/helpers/temp_folder.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;
using testing::small_model;

struct Exported {
  explicit Exported(const ModelSource& source, StorageType type = StorageType::fp32)
      : weights(load_policy(source, {}, 1)) {
    export_policy(source, *weights, type, path);
  }

  /// Writes the weight file again with another list of tensors.
  void rewrite(const std::function<void(std::vector<StoredTensor>&)>& change) const {
    std::vector<StoredTensor> tensors = list_safetensors(file);
    change(tensors);
    write_safetensors(file, tensors, [&](std::size_t index, std::ostream& out) {
      std::string bytes(tensors[index].bytes, '\0');
      tensors[index].read(bytes.data());
      out << bytes;
    });
  }

  [[nodiscard]] std::shared_ptr<const NamedTensors> load() const { return load_policy(open_model(path), {}, 2); }

  testing::TempFolder folder;
  std::filesystem::path path = folder / "model";
  std::filesystem::path file = path / "model.safetensors";
  std::shared_ptr<const NamedTensors> weights;
};

TEST_CASE("An export loads back bit for bit") {
  const Exported exported(small_model(GENERATE("llama", "qwen2", "gpt2")));
  CHECK(testing::same_tensors(*exported.load(), *exported.weights));
}

TEST_CASE("An export can be stored in 16 bits") {
  const Exported exported(small_model(), GENERATE(StorageType::fp16, StorageType::bf16));
  CHECK(float_bytes(list_safetensors(exported.file).front().dtype) == 2);
  testing::check_close(exported.load()->read("lm_head.weight").values, exported.weights->read("lm_head.weight").values,
                       4e-3);
}

TEST_CASE("An export never replaces a model") {
  const Exported exported(small_model());
  CHECK_THROWS(export_policy(small_model(), *load_policy(small_model(), {}, 5), StorageType::fp32, exported.path));
  CHECK(testing::same_tensors(*exported.load(), *exported.weights));
}

TEST_CASE("Tensors that do not fit the config are refused by name") {
  const Exported exported(small_model());
  std::string expected;
  SECTION("missing") {
    exported.rewrite([](auto& tensors) { tensors.erase(tensors.begin()); });
    expected = "lm_head.weight is missing";
  }
  SECTION("unknown") {
    exported.rewrite([](auto& tensors) { tensors.emplace_back(tensors.back()).name = "model.layers.0.q_norm.weight"; });
    expected = "q_norm.weight has no place";
  }
  SECTION("misshapen") {
    exported.rewrite([](auto& tensors) { std::swap(tensors[0].shape[0], tensors[0].shape[1]); });
    expected = "lm_head.weight has shape [36, 21], but config.json implies [21, 36]";
  }
  SECTION("quantised") {
    std::string bytes = read_file(exported.file);
    write_file(exported.file, bytes.replace(bytes.find("F32"), 3, "I32"));
    expected = "unsupported type I32";
  }
  SECTION("cut short") {
    std::filesystem::resize_file(exported.file, std::filesystem::file_size(exported.file) - 1);
    expected = "lies outside the file";
  }
  SECTION("a Git LFS pointer") {
    write_file(exported.file, "version 1\noid sha256:0\nsize 1\n");
    expected = "no safetensors header";
  }
  CHECK_THROWS_WITH(inspect_model(open_model(exported.path)),
                    ContainsSubstring(expected) && ContainsSubstring("model.safetensors"));
}

TEST_CASE("A damaged header is an input error, whichever byte it is") {
  const Exported exported(small_model("llama", R"("num_hidden_layers": 1)"));
  const std::string whole = read_file(exported.file);
  const ModelSource source = open_model(exported.path);
  int refused = 0;
  for (std::uint64_t trial = 0; trial < 100; ++trial) {
    std::string bytes = whole;
    bytes[random_bits({trial}) % 1000] = "0-9[{\",\xff"[trial % 8];
    write_file(exported.file, bytes);
    try {
      load_policy(source, {}, 0);
    } catch (const InputError&) {
      ++refused;
    }
  }
  CHECK(refused > 80);
}

TEST_CASE("A tied head may be stored again, but not differently") {
  const Exported exported(small_model("llama", R"("tie_word_embeddings": true)"));
  exported.rewrite([](auto& tensors) { tensors.emplace_back(tensors.front()).name = "lm_head.weight"; });
  CHECK(testing::same_tensors(*exported.load(), *exported.weights));
  exported.rewrite([](auto& tensors) { tensors.front().offset -= 4; });
  CHECK_THROWS_WITH(exported.load(), ContainsSubstring("tie_word_embeddings"));
}

TEST_CASE("A config that we cannot honour is refused by its key") {
  const auto [family, extra, expected] = GENERATE(table<std::string, std::string, std::string>({
      {"mamba", "", "model_type: \"mamba\" is not supported"},
      {"llama", R"("rope_scaling": {"type": "dynamic", "factor": 2})", "rope_scaling.type: \"dynamic\""},
      {"llama", R"("rope_parameters": {"rope_type": "longrope"})", "rope_parameters.rope_type: \"longrope\""},
      {"llama", R"("rope_scaling": {"rope_type": "llama3", "factor": 8})", "rope_scaling.low_freq_factor"},
      {"llama", R"("rope_scaling": {"factor": 8})", "rope_scaling.factor"},
      {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {"glm4", R"("partial_rotary_factor": 0.25)", "an even number"},
      {"mistral", R"("layer_types": ["full_attention"])", "layer_types.1"},
      {"llama", R"("quantization_config": {"bits": 4})", "quantization_config"},
      {"llama", R"("hidden_act": "relu")", "hidden_act"},
      {"llama", R"("num_key_value_heads": 4)", "must divide"},
      {"llama", R"("hidden_size": "wide")", "hidden_size: must be a whole number"},
      {"llama", R"("unclosed)", "is not valid JSON"},
      {"qwen2", R"("use_sliding_window": true, "layer_types": ["linear_attention"])", "layer_types.0"},
      {"gpt2", R"("scale_attn_by_inverse_layer_idx": true)", "scale_attn_by_inverse_layer_idx"},
  }));
  CHECK_THROWS_WITH(inspect_model(small_model(family, extra)),
                    ContainsSubstring(expected) && ContainsSubstring("config.json"));
}

}  // namespace
}  // namespace troupe
