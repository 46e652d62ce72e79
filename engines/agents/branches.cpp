#include "engines/agents/branches.h"

#include <algorithm>

#include "engines/chat/reply_text.h"
#include "engines/environments/turns.h"
#include "engines/text/text_codec.h"

namespace troupe {
namespace {

template <class T>
void extend(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

void append_response(Response& whole, const Response& part) {
  whole.likeliest.continue_at(whole.tokens.size(), part.likeliest);
  extend(whole.tokens, part.tokens);
  extend(whole.logprobs, part.logprobs);
  extend(whole.versions, part.versions);
  extend(whole.mask, part.mask);
  for (std::size_t at = 0; at < part.kept.ends.size(); ++at) whole.kept.append(part.kept.at(at));
}

}  // namespace

std::size_t Branches::Line::common(std::span<const Token> ids) const {
  auto next = std::ranges::mismatch(ids, prompt).in1;
  if (next - ids.begin() == std::ssize(prompt)) {
    next = std::ranges::mismatch(ids.subspan(prompt.size()), response.tokens).in1;
  }
  return next - ids.begin();
}

std::optional<std::size_t> Branches::claim(std::span<const Token> input) {
  std::optional<std::size_t> longest;
  std::size_t most = 0;
  for (std::size_t index = 0; index < branches_.size(); ++index) {
    const Line& line = branches_[index];
    const std::size_t size = line.prompt.size() + line.response.tokens.size();
    if (line.claimed || size <= most || size >= input.size() || line.common(input) < size) continue;
    longest = index;
    most = size;
  }
  if (longest) branches_[*longest].claimed = true;
  return longest;
}

Response Branches::begun(std::size_t branch, std::span<const Token> input) const {
  Response response = branches_[branch].response;
  append_given(response, input.subspan(branches_[branch].prompt.size() + response.tokens.size()));
  return response;
}

ReplyPlace Branches::add(std::optional<std::size_t> claimed, std::span<const Token> input, Response response,
                         std::size_t first) {
  latest_ = claimed.value_or(branches_.size());
  if (!claimed) branches_.push_back({.prompt = {input.begin(), input.end()}});
  Line& line = branches_[latest_];
  line.claimed = false;
  line.response = std::move(response);
  line.response.mask.resize(line.response.tokens.size(), 1);
  line.response.text = {};
  return {.branch = latest_, .first = first, .end = line.response.tokens.size()};
}

std::vector<Token> Branches::ids_through(ReplyPlace place) const {
  const Line& line = branches_[place.branch];
  std::vector<Token> ids = line.prompt;
  std::ranges::copy(std::span(line.response.tokens).first(place.end), std::back_inserter(ids));
  return ids;
}

void Branches::describe(Episode& episode, const TextCodec& text) const {
  if (branches_.empty()) return;
  Response& whole = episode.response;
  std::string ending;
  for (std::size_t index = 0; index < branches_.size(); ++index) {
    const Line& line = branches_[index];
    std::size_t known = index == 0 ? line.prompt.size() : 0;
    for (const Line& earlier : std::span(branches_).first(index)) known = std::max(known, earlier.common(line.prompt));
    const std::span<const Token> opening = std::span(line.prompt).subspan(known);

    append_response(whole, line.response);
    episode.branches.push_back(
        {.prompt_ids = line.prompt, .tokens = std::ssize(line.response.tokens), .routing = line.response.routing});
    extend(episode.turn_texts, turns_of(opening, line.response, static_cast<std::int64_t>(index), text));
    // The last reply ends the text, since that is where a reward looks for the answer.
    std::string own = text.spell(opening) + reply_text(line.response.tokens, line.response.finish, text);
    if (index == latest_) {
      ending = std::move(own);
    } else {
      whole.text += own + '\n';
    }
  }
  whole.text += ending;
  whole.finish = branches_[latest_].response.finish;
  episode.prompt_ids = branches_.front().prompt;
}

}  // namespace troupe
