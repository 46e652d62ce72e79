#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <string_view>

/// OpenAI, ShareGPT and TRL write one chat in different ways. These put it in the form that chat templates read.
namespace troupe {

bool has_text(const nlohmann::ordered_json& object, const char* key);

/// Whether a message has reasoning beside its content, under any of the usual keys.
bool has_reasoning(const nlohmann::ordered_json& entry);

/// Whether a message has neither text nor tool calls.
bool says_nothing(const nlohmann::ordered_json& entry);

/// `value` as a list whose messages are not yet checked. Text is one message from `role`, unless it spells a list as a
/// table's cell does. `name` says in errors what it is. Throws InputError, as do the calls below.
nlohmann::ordered_json message_list(const nlohmann::ordered_json& value, const char* role, std::string_view name);

/// The same, where each message has a usual role, text as its content, and calls whose arguments are objects. Content
/// stays a list only if a part of it is not text.
nlohmann::ordered_json read_messages(const nlohmann::ordered_json& value, const char* role, std::string_view name);

/// Whether a message's `weight`, `loss_mask` or the like says that it is to be learnt. Nothing if it has no such mark.
std::optional<bool> loss_mark(const nlohmann::ordered_json& entry);

/// Puts a bare function's schema in OpenAI's `{"type": "function", "function": ...}`.
void wrap_tools(nlohmann::ordered_json& tools);

}  // namespace troupe
