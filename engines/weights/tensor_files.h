#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>

#include "engines/model/layout.h"
#include "engines/weights/stored_form.h"
#include "messages/weights.h"

/// A model's weights or moments as an fp32 safetensors file in Hugging Face's form, one tensor in memory at a time.
namespace troupe {

using ByteSink = std::function<void(std::string_view)>;

/// Reads each tensor once, in the order of its names. Throws NotFiniteError, Interrupted, and whatever `tensors` and
/// `sink` throw.
void stream_tensors(const TensorLayout& layout, const NamedTensors& tensors, const ByteSink& sink,
                    const StoredForm& form = {});

/// Reads from what `stream_tensors` wrote, on any thread, even once the file has been removed.
std::shared_ptr<const NamedTensors> open_tensors(const std::filesystem::path& file, const TensorLayout& layout,
                                                 const ModuleNames& names = {});

}  // namespace troupe
