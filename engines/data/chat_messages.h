#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <string_view>

/// OpenAI, ShareGPT and TRL write chats in different formats. These functions convert to the one that templates read.
namespace troupe {

bool has_text(const nlohmann::ordered_json& object, const char* key);

/// Whether a message has reasoning beside its content, under any of the usual keys.
bool has_reasoning(const nlohmann::ordered_json& entry);

/// Whether a message has neither text nor tool calls.
bool says_nothing(const nlohmann::ordered_json& entry);

/// `value` as a list of unchecked messages. Text becomes one message from `role`, unless it is a JSON list, as in a CSV
/// cell. `name` names the value in errors. Throws InputError, as do the calls below.
nlohmann::ordered_json message_list(const nlohmann::ordered_json& value, const char* role, std::string_view name);

/// The same, normalised: each message has a standard role, text as its content, and calls whose arguments are objects.
/// Content stays a list only if a part of it is not text.
nlohmann::ordered_json read_messages(const nlohmann::ordered_json& value, const char* role, std::string_view name);

/// Whether a message's `weight`, `loss_mask` or the like includes it in the loss. Nullopt if it has no such field.
std::optional<bool> loss_mark(const nlohmann::ordered_json& entry);

/// Puts a bare function's schema in OpenAI's `{"type": "function", "function": ...}`.
void wrap_tools(nlohmann::ordered_json& tools);

}  // namespace troupe
