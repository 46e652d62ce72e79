#include "engines/weights/model_io.h"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>
#include <functional>

#include "engines/model/families/families.h"
#include "engines/support/error.h"
#include "engines/support/files.h"
#include "engines/weights/adapter_config.h"
#include "engines/weights/adapter_targets.h"
#include "engines/weights/finite_weights.h"
#include "engines/weights/safetensors.h"
#include "engines/weights/tensor_files.h"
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
  SECTION("a size that no integer holds") {
    std::string bytes = read_file(exported.file);
    write_file(exported.file, bytes.replace(bytes.find("[21,36]"), 7, "[1e300]"));
    expected = "a size that is not a count";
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

TEST_CASE("A tied head may be stored twice, but only if the copies are equal") {
  const Exported exported(small_model("llama", R"("tie_word_embeddings": true)"));
  exported.rewrite([](auto& tensors) { tensors.emplace_back(tensors.front()).name = "lm_head.weight"; });
  CHECK(testing::same_tensors(*exported.load(), *exported.weights));
  exported.rewrite([](auto& tensors) { tensors.front().offset -= 4; });
  CHECK_THROWS_WITH(exported.load(), ContainsSubstring("tie_word_embeddings"));
}

TEST_CASE("A tied model may store its head alone") {
  const Exported exported(small_model("llama", R"("tie_word_embeddings": true)"));
  exported.rewrite([](auto& tensors) { tensors.front().name = "lm_head.weight"; });
  CHECK(testing::same_tensors(*exported.load(), *exported.weights));
}

TEST_CASE("An export keeps the files that only other programs load") {
  ModelSource source = small_model();
  source.companions = {{"tokenizer.model", std::string("\0\xff", 2)}, {"additional_chat_templates/rag.jinja", "rag"}};
  CHECK(open_model(Exported(source).path).companions == source.companions);
}

TEST_CASE("Weights that are not finite in the stored type are never written") {
  /// The source's weights with one value replaced.
  struct Spoilt final : NamedTensors {
    [[nodiscard]] std::vector<std::string> names() const override { return weights->names(); }
    [[nodiscard]] TensorData read(const std::string& name) const override {
      TensorData data = weights->read(name);
      if (name == "lm_head.weight") data.values.at(7) = value;
      return data;
    }
    std::shared_ptr<const NamedTensors> weights = load_policy(small_model(), {}, 1);
    float value = 0;
  } spoilt;
  const auto [value, type, problem] = GENERATE(table<float, StorageType, std::string>({
      {NAN, StorageType::fp32, "is not finite"},
      {-INFINITY, StorageType::bf16, "is not finite"},
      {7e4F, StorageType::fp16, "is too large for float16"},
      {-3.4e38F, StorageType::bf16, "is too large for bfloat16"},
  }));
  spoilt.value = value;
  const testing::TempFolder folder;
  CHECK_THROWS_WITH(export_policy(small_model(), spoilt, type, folder / "model"),
                    ContainsSubstring("tensor lm_head.weight " + problem));
  CHECK(std::filesystem::is_empty(folder.path()));
  if (!std::isfinite(value)) {
    const ModelLayout layout(read_architecture(small_model()), Head::policy);
    CHECK_THROWS_AS(stream_tensors(layout, spoilt, [](std::string_view /*bytes*/) {}), NotFiniteError);
  }
}

TEST_CASE("An adapter's matrices must be those that peft would apply") {
  const auto [keys, refused_key] = GENERATE(table<std::string, std::string>({
      {R"("r": 8)", ""},
      {R"("target_modules": "all-linear")", ""},
      {R"("target_modules": ".*\\.1\\..*(q|v)_proj")", ""},
      {R"("target_modules": ["q_proj", "self_attn.v_proj"], "layers_to_transform": 1)", ""},
      {R"("layers_to_transform": [1], "layers_pattern": "layers", "init_lora_weights": false)", ""},
      {R"("target_modules": ["q_proj"])", "target_modules: leaves out model.layers.1.self_attn.v_proj"},
      {R"("target_modules": "q_proj|v_proj")", "target_modules: leaves out"},
      {R"("exclude_modules": ["v_proj"])", "exclude_modules: leaves out"},
      {R"("modules_to_save": ["self_attn"])", "modules_to_save: leaves out"},
      {R"("layers_to_transform": [0])", "layers_to_transform: leaves out"},
      {R"("init_lora_weights": false)", "target_modules: includes model.layers.0.self_attn.q_proj"},
  }));
  ModelSource source = small_model();
  source.files["adapter_config.json"] = "{" + keys + "}";
  const ModelLayout layout(read_architecture(source), Head::policy);
  const Projections stored{"model.layers.1.self_attn.q_proj", "model.layers.1.self_attn.v_proj"};
  if (refused_key.empty()) {
    CHECK_NOTHROW(check_adapter_targets(source, layout, stored, {}));
  } else {
    CHECK_THROWS_WITH(check_adapter_targets(source, layout, stored, {}), ContainsSubstring(refused_key));
  }
}

TEST_CASE("An adapter names a hub base as peft loads it") {
  ModelSource source = small_model();
  source.name = "acme/small@v1";
  source.commit = std::string(40, 'a');
  source.random_weights = false;
  const ModelLayout layout(read_architecture(source), Head::policy);
  const AdapterLayout adapter(layout, select_projections(layout, {}), 2, 2);
  CHECK_THAT(adapter_texts(source, layout, adapter, 0).at("adapter_config.json"),
             ContainsSubstring(R"("base_model_name_or_path": "acme/small",)") &&
                 ContainsSubstring(R"("revision": ")" + source.commit));
}

TEST_CASE("GPT-2's sizes may have the names of other families") {
  CHECK(inspect_model(small_model("gpt2", R"("max_position_embeddings": 64)")).context_length == 64);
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
      {"gemma3_text", R"("final_logit_softcapping": 30.0)", "final_logit_softcapping"},
      {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {"gemma3_text", R"("rope_parameters": {"rope_theta": 100.0})", "rope_parameters.rope_theta"},
      {"mistral", R"("layer_types": ["full_attention"])", "layer_types.1"},
      {"llama", R"("quantization_config": {"bits": 4})", "quantization_config"},
      {"llama", R"("is_causal": false)", "is_causal: false is not supported"},
      {"llama", R"("per_layer_config": {"1": {"rms_norm_eps": 0.1}})", "per_layer_config"},
      {"llama", R"("rope_theta": null)", "rope_theta: must be a positive number"},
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

TEST_CASE("An export keeps the names of a whole checkpoint whose files are gone") {
  ModelSource source = small_model("qwen3_5_text");
  source.files["config.json"] = R"({"model_type": "qwen3_5", "text_config": )" + source.files["config.json"] + "}";
  const Exported first(source);
  const ModelSource opened = open_model(first.path);
  std::filesystem::remove(first.file);
  export_policy(opened, *first.weights, StorageType::fp32, first.folder / "second");
  const std::vector<StoredTensor> saved = list_safetensors(first.folder / "second/model.safetensors");
  CHECK(std::ranges::count(saved, "model.language_model.norm.weight", &StoredTensor::name) == 1);
}

}  // namespace
}  // namespace troupe
