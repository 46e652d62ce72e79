#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "messages/fields.h"
#include "messages/tokens.h"

namespace troupe {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  ///< A JSON object.
};

/// One sequence of an agent's episode. The episode's Response holds the responses of its branches end to end.
struct Branch {
  std::vector<Token> prompt_ids;
  std::int64_t tokens = 0;  ///< The length of its response.
  Routing routing;          ///< As in Response.
};

/// One reply of the model in an episode, as text.
struct Turn {
  std::int64_t branch = 0;
  std::string given;  ///< What the model read before it, less the episode's prompt and what earlier turns show.
  std::string sampled;

  TROUPE_FIELDS(branch, given, sampled)
};

}  // namespace troupe
