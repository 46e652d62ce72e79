#include "engines/data/chat_checks.h"

#include <nlohmann/json.hpp>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>

#include "engines/data/key_names.h"
#include "engines/support/error.h"
#include "engines/text/text_codec.h"

namespace troupe {

using Json = nlohmann::ordered_json;

bool has_text(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string();
}

bool says_nothing(const Json& entry) {
  if (entry.contains("tool_calls") && !entry["tool_calls"].empty()) return false;
  return !has_text(entry, "content") || unpadded(entry["content"].get_ref<const std::string&>()).empty();
}

void check_roles(const Json& messages, std::string_view rendered) {
  constexpr std::array usual{"system", "user", "assistant", "tool", "ipython"};
  for (const Json& entry : messages) {
    const auto& role = entry["role"].get_ref<const std::string&>();
    if (std::ranges::find(usual, role) != usual.end() || !has_text(entry, "content")) continue;
    if (rendered.find(unpadded(entry["content"].get_ref<const std::string&>())) == std::string_view::npos) {
      throw InputError(
          fmt::format("the chat template leaves out the role '{}'; use system, user, assistant or tool", role));
    }
  }
}

std::vector<Token> encode_plain(const TextCodec& codec, std::string_view text) {
  std::vector<Token> tokens = codec.encode(text, /*add_special_tokens=*/true);
  if (tokens.size() < 2 || tokens[0] != tokens[1]) return tokens;
  const std::vector<Token> added = codec.encode("", /*add_special_tokens=*/true);
  if (!added.empty() && added[0] == tokens[0]) tokens.erase(tokens.begin());
  return tokens;
}

}  // namespace troupe
