#pragma once

#include <optional>
#include <string>
#include <vector>

#include "messages/tokens.h"

namespace troupe {

class ChatTemplate;
class Tokenizer;

struct TurnMarks {
  std::optional<Token> end;          ///< What ends the assistant's turn, unless a declared stop token does.
  std::string end_text;              ///< The tag that ends the turn, if it is not a control token.
  std::vector<std::string> markers;  ///< The tokens and tags that stand between one message and the next.
};

/// Renders a short chat to see what the template puts around turns. A template that cannot render it has no marks.
TurnMarks find_turn_marks(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
                          const std::vector<Token>& stop_tokens);

}  // namespace troupe
