#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// The value of `key`, or null if `object` has none. Hugging Face's files use absent and null alike.
const nlohmann::json& setting(const nlohmann::json& object, std::string_view key);

bool flag_setting(const nlohmann::json& object, const std::string& key, bool fallback = false);

/// Empty if absent.
std::string text_setting(const nlohmann::json& object, const std::string& key);

/// A setting that must be one character, so that no stage can multiply a text's length.
std::string character_setting(const nlohmann::json& object, const std::string& key);

/// Which pieces of a text a Metaspace stage starts with a space.
enum class Prepend : std::uint8_t { never, first, always };
Prepend read_prepend_scheme(const nlohmann::json& metaspace);

/// The stages of a normalizer, pre-tokenizer or the like, in order, with every Sequence unfolded from `list_key`.
std::vector<const nlohmann::json*> stages_of(const nlohmann::json& stage, const std::string& list_key);

/// Throws InputError for an unsupported part of a tokenizer.
[[noreturn]] void refuse_tokenizer(const std::string& part);

}  // namespace troupe
