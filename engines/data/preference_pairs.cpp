#include "engines/data/preference_pairs.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <utility>

#include "engines/data/chat_checks.h"
#include "engines/data/chat_messages.h"
#include "engines/data/damaged_text.h"
#include "engines/data/prompt_format.h"
#include "engines/data/stored_examples.h"
#include "engines/support/error.h"
#include "engines/text/text_codec.h"

namespace troupe {
namespace {

using Json = Row::Json;

constexpr std::array side_names{"chosen response", "rejected response"};

/// A pair as messages, before any template. The chosen side comes first.
struct PairDraft {
  Json prompt = Json::array();
  std::array<Json, 2> sides;
};

Json message_of(const char* role, std::string text) {
  return Json::array({{{"role", role}, {"content", std::move(text)}}});
}

/// As TRL does, it leaves a space before the first difference to the responses.
PairDraft split_texts(const std::string& chosen, const std::string& rejected) {
  std::size_t shared = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  if (shared > 0 && (shared == std::min(chosen.size(), rejected.size()) || chosen[shared - 1] == ' ')) --shared;
  while (shared > 0 && (static_cast<unsigned char>(chosen[shared]) & 0xc0U) == 0x80U) --shared;
  return {.prompt = message_of("user", chosen.substr(0, shared)),
          .sides = {message_of("assistant", chosen.substr(shared)), message_of("assistant", rejected.substr(shared))}};
}

/// Each side keeps at least its last message.
PairDraft split_chats(const Json& chosen, const Json& rejected) {
  std::size_t shared = 0;
  const auto is_shared = [&] { return nlohmann::json(chosen[shared]) == nlohmann::json(rejected[shared]); };
  while (shared + 1 < std::min(chosen.size(), rejected.size()) && is_shared()) ++shared;
  const auto middle = [shared](const Json& chat) { return chat.begin() + static_cast<std::ptrdiff_t>(shared); };
  return {.prompt = Json::array_t(chosen.begin(), middle(chosen)),
          .sides = {Json::array_t(middle(chosen), chosen.end()), Json::array_t(middle(rejected), rejected.end())}};
}

double margin_of(const Row& row) {
  const std::string text = row.text_of("margin");
  const Json margin = text.empty() ? Json(0) : Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!margin.is_number()) throw InputError("the column 'margin' is not a number; give one, or rename it");
  return margin.get<double>();
}

class PairReader {
 public:
  PairReader(const DataSettings& settings, std::shared_ptr<const TextCodec> codec)
      : format_(settings, std::move(codec)) {}

  [[nodiscard]] Example read(const Row& row) const { return encode(draft_of(row), row); }

  [[nodiscard]] RowInfo check(const Row& row, std::size_t max_tokens) const {
    const PairDraft draft = draft_of(row);
    const Example pair = encode(draft, row);
    const auto chosen = std::span(pair.tokens).last(std::ranges::count(pair.mask, 1));
    const std::size_t tokens = pair.tokens.size() - chosen.size() + std::max(chosen.size(), pair.rejected.size());
    if (tokens > max_tokens) {
      throw InputError(
          fmt::format("the pair's longer side has {} tokens, over the limit of {}; shorten it", tokens, max_tokens));
    }
    RowInfo info{.tokens = tokens, .identity = format_.variables_identity(row)};
    for (const Json* part : {&draft.prompt, &draft.sides.front(), &draft.sides.back()}) {
      for (const Json& entry : *part) info.identity += Json::array({entry["role"], entry["content"]}).dump();
    }
    if (std::ranges::equal(chosen, pair.rejected))
      info.warnings.emplace_back("the two responses are the same, so the pair teaches nothing");
    return info;
  }

 private:
  [[nodiscard]] PairDraft draft_of(const Row& row) const {
    static const DataSettings usual;
    const DataSettings& settings = format_.settings();
    std::array sides{row.require(settings.chosen_key, settings.section + ".chosen_key"),
                     row.require(settings.rejected_key, settings.section + ".rejected_key")};
    const Json* prompt = row.find(settings.prompt_key);
    const bool has_prompt = settings.prompt_template || settings.prompt_key != usual.prompt_key ||
                            (prompt != nullptr && !prompt->is_null());
    if (!has_prompt && !settings.chat_template && sides[0].is_string() && sides[1].is_string()) {
      return split_texts(sides[0].get<std::string>(), sides[1].get<std::string>());
    }
    for (std::size_t side = 0; side < sides.size(); ++side) {
      Json& given = sides.at(side);
      if (given.is_number()) given = row.text_of(side == 0 ? settings.chosen_key : settings.rejected_key);
      given = format_.messages(given, "assistant", side_names.at(side), row);
      if (std::ranges::none_of(given, [](const Json& entry) { return entry["role"] == "assistant"; })) {
        throw InputError(
            fmt::format(R"(the {} has no message whose role is "assistant"; add one)", side_names.at(side)));
      }
    }
    // Some data sets have whole chats, and their first message again as the prompt.
    const bool is_whole = sides[0][0]["role"] != "assistant" && sides[1][0]["role"] != "assistant";
    if (!is_whole && !has_prompt) {
      throw InputError(
          fmt::format("no key '{}'; add it, give each side as a whole chat, or for texts that begin with their "
                      "prompt set data.chat_template: false",
                      settings.prompt_key));
    }
    PairDraft draft = is_whole ? split_chats(sides[0], sides[1])
                               : PairDraft{format_.messages(format_.given_prompt(row), "user", "prompt", row), sides};
    if (draft.prompt.empty()) throw InputError("the two chats begin with different messages; give them one prompt");
    if (!is_whole && draft.prompt.back()["role"] == "assistant") {
      throw InputError("the prompt ends with an assistant message; move its text into the responses");
    }
    format_.add_system_prompt(draft.prompt, row);
    return draft;
  }

  [[nodiscard]] EncodedText encode_side(const Json& prompt, const Json& side, const Json& variables) const {
    const TextCodec& codec = format_.codec();
    if (!format_.settings().chat_template) {
      std::string text = prompt[0]["content"].get<std::string>() + side[0]["content"].get<std::string>();
      if (!text.ends_with(codec.end_of_text())) text += codec.end_of_text();
      return {.text = text, .tokens = format_.encode_plain(text)};
    }
    Json chat = prompt;
    chat.insert(chat.cend(), side.cbegin(), side.cend());
    MaskedChat whole = codec.encode_chat(chat, variables);
    check_nothing_left_out(codec, chat, variables, whole.text);
    return {.text = std::move(whole.text), .tokens = std::move(whole.tokens)};
  }

  [[nodiscard]] Example encode(const PairDraft& draft, const Row& row) const {
    const Json variables = format_.variables(row);
    const std::vector<Token> prompt =
        format_.settings().chat_template
            ? format_.codec().encode_prompt(draft.prompt, variables).tokens
            : format_.encode_plain(draft.prompt[0]["content"].get_ref<const std::string&>());
    const EncodedText chosen = encode_side(draft.prompt, draft.sides[0], variables);
    const EncodedText rejected = encode_side(draft.prompt, draft.sides[1], variables);
    // Tokens may merge across the prompt's end, so the responses start where either side differs from it.
    auto shared = std::ssize(prompt);
    for (const EncodedText* side : {&chosen, &rejected}) {
      check_latex_commands(side->text);
      shared = std::min(
          {shared, std::ranges::mismatch(prompt, side->tokens).in1 - prompt.begin(), std::ssize(side->tokens) - 1});
    }
    if (shared < 1) throw InputError("the two sides have no first token in common; give them a prompt");
    Example pair{.text = chosen.text,
                 .tokens = chosen.tokens,
                 .mask = std::vector<std::uint8_t>(shared, 0),
                 .rejected = {rejected.tokens.begin() + shared, rejected.tokens.end()},
                 .margin = margin_of(row)};
    pair.mask.resize(pair.tokens.size(), 1);
    return pair;
  }

  PromptFormat format_;
};

}  // namespace

LoadedExamples load_pairs(const DataSource& source, const DataSettings& settings,
                          std::shared_ptr<const TextCodec> codec, std::size_t max_tokens) {
  DataSettings reading = settings;  // A table's header is found by the names in use.
  reading.label_key = settings.chosen_key;
  reading.completion_key = settings.rejected_key;
  return store_examples(source, reading, PairReader(settings, std::move(codec)), max_tokens);
}

}  // namespace troupe
