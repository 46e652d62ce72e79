#pragma once

#include <map>
#include <string>

#include "engines/hub/model_folder.h"

namespace troupe {

inline constexpr const char* named_templates_folder = "additional_chat_templates";

/// Reads a model's ModelSource::companions. `files` is its ModelSource::files.
std::map<std::string, std::string> read_companions(ModelFolder& folder,
                                                   const std::map<std::string, std::string>& files);

/// Whether the file belongs to one tokenizer, and so must not be saved beside another.
bool is_tokenizer_companion(const std::string& file);

}  // namespace troupe
