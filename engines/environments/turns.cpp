#include "engines/environments/turns.h"

#include "engines/text/text_codec.h"

namespace troupe {

std::vector<Turn> turns_of(std::span<const Token> opening, const Response& response, std::int64_t branch,
                           const TextCodec& text) {
  std::size_t at = 0;
  const auto take_run = [&](bool sampled) {
    const std::size_t first = at;
    while (at < response.tokens.size() && (at >= response.mask.size() || response.mask[at] != 0) == sampled) ++at;
    return std::span(response.tokens).subspan(first, at - first);
  };
  std::vector<Turn> turns;
  while (at < response.tokens.size()) {
    const std::span<const Token> given = take_run(false);
    turns.push_back({.branch = branch, .given = text.spell(turns.empty() ? opening : given)});
    turns.back().sampled = text.spell(take_run(true));
  }
  return turns;
}

}  // namespace troupe
