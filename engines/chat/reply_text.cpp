#include "engines/chat/reply_text.h"

#include <algorithm>

#include "engines/support/trim.h"
#include "engines/text/text_codec.h"

namespace troupe {

std::string reply_text(std::span<const Token> tokens, Finish finish, const TextCodec& text) {
  const bool stopped = finish == Finish::stop && std::ranges::count(text.stop_tokens(), tokens.back()) > 0;
  return stopped ? text.spell(tokens.first(tokens.size() - 1)) : text.spell_turn(tokens);
}

std::vector<Token> encode_after_reply(std::string following, std::span<const Token> reply, const TextCodec& text) {
  // The model may have closed its own message, with a tag or with a token.
  if (const std::string& tag = text.end_of_turn_text();
      !tag.empty() && trimmed(following).starts_with(tag) && text.spell_turn(reply) != text.spell(reply)) {
    following.erase(0, following.find(tag) + tag.size());
  }
  std::vector<Token> tokens = text.encode_marked(std::move(following)).tokens;
  if (!tokens.empty() && tokens.front() == reply.back() && std::ranges::count(text.stop_tokens(), reply.back()) > 0) {
    tokens.erase(tokens.begin());
  }
  return tokens;
}

void append_given(Response& response, std::span<const Token> tokens) {
  response.mask.resize(response.tokens.size(), 1);
  for (const Token& token : tokens) {
    response.tokens.push_back(token);
    response.logprobs.push_back(0.0F);
    response.versions.push_back(response.versions.back());
    response.mask.push_back(0);
    if (!response.kept.empty()) response.kept.append(std::span(&token, 1));
  }
  response.text.clear();
  response.finish = Finish::length;
}

}  // namespace troupe
