#include "engines/weights/model_files.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "engines/hub/adapter_source.h"
#include "engines/support/error.h"
#include "engines/support/files.h"
#include "engines/support/random.h"
#include "engines/weights/adapter_config.h"
#include "engines/weights/adapter_file.h"
#include "engines/weights/finite_weights.h"
#include "engines/weights/weight_files.h"

namespace troupe {
namespace {

struct TypeNames {
  StorageType type;
  at::ScalarType scalar;
  const char* in_safetensors;
  const char* in_config;
};

constexpr std::array<TypeNames, 3> storage_types{{{StorageType::fp32, at::kFloat, "F32", "float32"},
                                                  {StorageType::fp16, at::kHalf, "F16", "float16"},
                                                  {StorageType::bf16, at::kBFloat16, "BF16", "bfloat16"}}};

const TypeNames& names_of(StorageType type) {
  return *std::ranges::find(storage_types, type, &TypeNames::type);
}

at::Tensor read_stored(const StoredTensor& stored) {
  const auto* const type = std::ranges::find(storage_types, stored.dtype, &TypeNames::in_safetensors);
  if (type == storage_types.end())
    throw InputError(stored.file.string() + ": tensor " + stored.name + " is not of floats");
  at::Tensor tensor = at::empty(stored.shape, at::device(at::kCPU).dtype(type->scalar));
  stored.read(tensor.data_ptr());
  return tensor;
}

at::Tensor initial_values(const TensorSlot& slot, const ModelLayout& layout, std::uint64_t seed) {
  at::Tensor values = at::empty(slot.shape, at::device(at::kCPU).dtype(at::kFloat));
  const std::uint64_t stream = random_bits({seed, slot.module, static_cast<std::uint64_t>(slot.first_row)});
  if (const std::optional<Normal>& own = layout.specs[slot.module].initial) {
    return values.normal_(own->mean, own->deviation, at::detail::createCPUGenerator(stream));
  }
  if (slot.shape.size() == 1) return values.fill_(slot.is_bias || layout.architecture.norm.zero_centered ? 0 : 1);
  // A small value head starts near zero, yet passes gradient to the layers below it.
  const bool value_head = layout.head_kind == Head::value && slot.module == layout.head;
  const double deviation =
      value_head ? 1.0 / static_cast<double>(slot.shape[1] + 1) : layout.architecture.initializer_range;
  return values.normal_(0, deviation, at::detail::createCPUGenerator(stream));
}

/// transformers unties a head that differs from the embedding, whatever the config says. We do not guess.
void check_tied_copy(const WeightFiles& files, const ModelLayout& layout) {
  const StoredTensor* const copy = files.policy_head();
  if (copy == nullptr || layout.head != layout.tokens) return;
  const at::Tensor embedding = read_stored(files.parts(layout.modules[layout.tokens].front()).front());
  if (!read_stored(*copy).to(embedding.dtype()).equal(embedding)) {
    throw InputError(copy->file.string() + ": tensor " + copy->name +
                     " differs from the embedding that it is tied to; set tie_word_embeddings to false in config.json");
  }
}

/// Needs no copy of the tensor, as `isfinite` would. Both extremes are NaN if any value is.
bool is_finite(const at::Tensor& values) {
  return std::isfinite(values.min().item<double>()) && std::isfinite(values.max().item<double>());
}

/// As peft initialises an adapter: the down matrix like a linear layer, and the up matrix at zero.
at::Tensor initial_adapter_values(const TensorSlot& slot, const AdapterLayout& adapter, std::uint64_t seed) {
  at::Tensor values = at::empty(slot.shape, at::device(at::kCPU).dtype(at::kFloat));
  const auto update = std::ranges::find(adapter.updates, slot.module, &AdapterLayout::Update::down);
  if (update == adapter.updates.end()) return values.zero_();
  const double bound = 1 / std::sqrt(slot.shape[1]);
  // The last coordinate separates this random stream from a built-in base's.
  const std::uint64_t stream = random_bits({seed, update->target, static_cast<std::uint64_t>(slot.first_row), 1});
  return values.uniform_(-bound, bound, at::detail::createCPUGenerator(stream));
}

void check_copies(const AdapterFile& file, const SlotReader& base) {
  for (const auto& [copy, original] : file.copies()) {
    const at::Tensor values = read_stored(copy);
    if (base(original).to(values.dtype()).equal(values)) continue;
    throw InputError(copy.file.string() + ": tensor " + copy.name +
                     " differs from the base model's; merge the adapter in peft, and use the merged model");
  }
}

}  // namespace

SlotReader base_reader(const ModelSource& source, const ModelLayout& layout, std::uint64_t seed) {
  seed = base_seed(source, seed);
  if (source.random_weights)
    return [&layout, seed](const TensorSlot& slot) { return initial_values(slot, layout, seed); };
  if (source.weight_files.empty()) throw InputError(source.name + ": has no weights in safetensors files");
  const WeightFiles files(base_weights(source), layout);
  check_tied_copy(files, layout);
  return [files, &layout, seed](const TensorSlot& slot) {
    std::vector<at::Tensor> parts;
    for (const StoredTensor& part : files.parts(slot)) parts.push_back(read_stored(part));
    if (parts.empty()) return initial_values(slot, layout, seed);
    return from_stored(slot, parts.size() == 1 ? parts.front() : at::cat(parts));
  };
}

SlotReader slot_reader(const ModelSource& source, const ModelLayout& layout, std::uint64_t seed) {
  SlotReader base = base_reader(source, layout, seed);
  if (!has_adapter(source)) return base;
  const std::shared_ptr<const AdapterLayout> adapter = AdapterFile(source, layout).layout();
  return merged_reader(std::move(base), adapter, adapter_reader(source, layout, *adapter, seed, seed));
}

SlotReader adapter_reader(const ModelSource& source, const ModelLayout& model, const AdapterLayout& adapter,
                          std::uint64_t seed, std::uint64_t adapter_seed) {
  const SlotReader base = base_reader(source, model, seed);
  std::optional<AdapterFile> file;
  if (has_adapter(source)) check_copies(file.emplace(source, model), base);
  return [base, file, &model, &adapter, adapter_seed](const TensorSlot& slot) {
    if (const StoredTensor* const stored = file ? file->find(slot.name) : nullptr) {
      return from_stored(slot, read_stored(*stored));
    }
    if (!adapter.value_head || slot.module != adapter.value_head->own) {
      return initial_adapter_values(slot, adapter, adapter_seed);
    }
    return base(*std::ranges::find(model.modules[model.head], slot.is_bias, &TensorSlot::is_bias));
  };
}

SlotReader merged_reader(SlotReader base, std::shared_ptr<const AdapterLayout> layout, SlotReader adapter) {
  std::map<std::string, TensorSlot> slots;
  for (const TensorSlot& slot : layout->slots()) slots.emplace(slot.name, slot);
  return [base = std::move(base), layout = std::move(layout), adapter = std::move(adapter),
          slots](const TensorSlot& slot) {
    const auto whole = slots.find(std::string(adapter_prefix) + slot.name);
    if (whole != slots.end()) return adapter(whole->second);
    const std::string projection = projection_of(slot);
    if (slot.is_bias || !layout->projections.contains(projection)) return base(slot);
    const auto matrix = [&](const std::string& name) { return adapter(slots.at(name)).to(at::kCPU, at::kFloat); };
    const at::Tensor up = matrix(up_name(projection));
    const at::Tensor down = matrix(down_name(projection));
    const std::array<Index, 2> by_expert{slot.experts, -1};
    const at::Tensor update =
        slot.experts == 0 ? up.mm(down) : up.unflatten(0, by_expert).bmm(down.unflatten(0, by_expert)).flatten(0, 1);
    return update.mul_(layout->scale()).add_(base(slot));
  };
}

bool has_text_config(const ModelSource& source) {
  return nlohmann::json::parse(source.files.at("config.json")).contains("text_config");
}

StoredForm stored_form_of(const ModelSource& source, const ModelLayout& layout) {
  const Architecture& model = layout.architecture;
  if (model.names.nested_base.empty() && model.routing.layers == 0) return {};
  std::vector<StoredTensor> stored;
  for (const std::filesystem::path& file : base_weights(source)) {
    if (!std::filesystem::exists(file)) {
      spdlog::warn("{} is gone, so only the text model is saved, with any experts stacked", file.string());
      return has_text_config(source) ? StoredForm::nested(model.names) : StoredForm();
    }
    std::ranges::move(list_safetensors(file), std::back_inserter(stored));
  }
  StoredForm form(stored, layout, model.names);
  if (layout.head_kind == Head::value) form.carried.clear();
  return form;
}

std::string config_with_type(const std::string& text, StorageType type) {
  auto config = nlohmann::ordered_json::parse(text);
  const auto set_type = [name = std::string(names_of(type).in_config)](nlohmann::ordered_json& section) {
    // transformers 4 reads the first name, and 5 the second.
    section["torch_dtype"] = name;
    section["dtype"] = name;
  };
  set_type(config);
  if (config.contains("text_config") && config["text_config"].is_object()) set_type(config["text_config"]);
  return config.dump(2) + "\n";
}

void write_weights(const std::filesystem::path& file, const TensorLayout& layout, const SlotReader& reader,
                   StorageType type, const StoredForm& form) {
  std::map<std::size_t, TensorSlot> starting_at;
  std::vector<StoredTensor> header;
  for (const TensorSlot& slot : layout.slots()) {
    starting_at.emplace(header.size(), slot);
    std::ranges::move(form.parts(slot, names_of(type).in_safetensors), std::back_inserter(header));
  }
  const std::size_t first_carried = header.size();
  header.insert(header.end(), form.carried.begin(), form.carried.end());
  write_safetensors(file, header, [&](std::size_t index, std::ostream& stream) {
    if (index == first_carried) form.copy_carried([&](std::string_view bytes) { stream << bytes; });
    if (!starting_at.contains(index)) return;
    const TensorSlot& slot = starting_at.at(index);
    const at::Tensor exact = reader(slot);
    const at::Tensor values = exact.to(at::kCPU, names_of(type).scalar);
    if (!is_finite(values)) throw NotFiniteError(slot.name, is_finite(exact) ? names_of(type).in_config : "");
    const at::Tensor stored = to_stored(slot, values);
    stream.write(static_cast<const char*>(stored.data_ptr()), static_cast<std::streamsize>(stored.nbytes()));
  });
}

void write_texts(const std::filesystem::path& folder, const std::map<std::string, std::string>& texts) {
  for (const auto& [name, text] : texts) {
    std::filesystem::create_directories((folder / name).parent_path());
    write_file(folder / name, text);
  }
}

void write_model(const std::filesystem::path& folder, const ModelSource& source, const ModelLayout& layout,
                 const SlotReader& reader, StorageType type) {
  std::map<std::string, std::string> texts = files_to_save(source);
  texts.erase(adapter_config_file);
  texts["config.json"] = config_with_type(texts.at("config.json"), type);
  write_texts(folder, texts);
  TensorLayout written{layout.modules};
  if (layout.head_kind == Head::value)
    std::erase_if(written.modules[layout.head], [](const TensorSlot& slot) { return slot.is_bias; });
  write_weights(folder / weights_file, written, reader, type, stored_form_of(source, layout));
}

}  // namespace troupe
