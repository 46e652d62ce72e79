#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "engines/weights/adapter_layout.h"
#include "engines/weights/model_io.h"
#include "engines/weights/model_weights.h"
#include "engines/weights/stored_form.h"

/// Reads and writes a model's tensors in a Hugging Face folder.
namespace troupe {

inline constexpr const char* weights_file = "model.safetensors";

/// Reads the source's tensors, without its adapter. The tensors that it lacks (a built-in model's, or a new value head)
/// are drawn from `seed`. Here and below, a reader needs its layouts to stay alive.
SlotReader base_reader(const ModelSource& source, const ModelLayout& layout, std::uint64_t seed);

/// As base_reader, with any adapter merged in, for training every weight.
SlotReader slot_reader(const ModelSource& source, const ModelLayout& layout, std::uint64_t seed);

/// Reads the source's adapter. If it has none, initialises one from `adapter_seed`, with an update of zero.
SlotReader adapter_reader(const ModelSource& source, const ModelLayout& model, const AdapterLayout& adapter,
                          std::uint64_t seed, std::uint64_t adapter_seed);

SlotReader merged_reader(SlotReader base, std::shared_ptr<const AdapterLayout> layout, SlotReader adapter);

/// Whether the text model is a part of a larger one, such as one that also sees.
bool has_text_config(const ModelSource& source);

/// The form of the source's files. If they have been removed since they were loaded, it warns and carries nothing.
StoredForm stored_form_of(const ModelSource& source, const ModelLayout& layout);

/// config.json with the type of its weights set.
std::string config_with_type(const std::string& text, StorageType type);

/// Throws NotFiniteError, and then leaves no file.
void write_weights(const std::filesystem::path& file, const TensorLayout& layout, const SlotReader& reader,
                   StorageType type, const StoredForm& form = {});

/// Writes small files, by their paths within `folder`.
void write_texts(const std::filesystem::path& folder, const std::map<std::string, std::string>& texts);

/// Writes the weights with the source's config and tokenizer into an existing folder.
void write_model(const std::filesystem::path& folder, const ModelSource& source, const ModelLayout& layout,
                 const SlotReader& reader, StorageType type);

}  // namespace troupe
