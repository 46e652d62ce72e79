#include "pipelines/monitor/sample_file.h"

#include <boost/algorithm/string/predicate.hpp>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "engines/text/unicode/utf8.h"
#include "pipelines/monitor/line_file.h"

namespace troupe {
namespace {

constexpr std::size_t page_rows = 200;
constexpr std::int64_t max_searched_bytes = 64'000'000;
constexpr std::int64_t max_parsed_bytes = 4'000'000;
constexpr std::size_t max_siblings_a_side = 32;
constexpr std::size_t whole_texts = 4;
constexpr std::size_t short_text = 240;
constexpr std::size_t long_text = 200'000;
constexpr std::size_t max_tokens = 50'000;

std::string text_at(const nlohmann::json& object, const char* key, std::size_t limit) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_string()) return "";
  const auto& text = found->get_ref<const std::string&>();
  if (text.size() <= limit) return text;
  while ((static_cast<unsigned char>(text[limit]) & 0xc0U) == 0x80U) --limit;
  return text.substr(0, limit) + "…";
}

SampleRow row_of(std::int64_t offset, const nlohmann::json& object) {
  const nlohmann::json& reward = object.at("reward");
  return {.offset = offset,
          .step = object.at("step"),
          .row = object.at("row"),
          .sample = object.at("sample"),
          .reward = reward.is_null() ? std::nullopt : std::optional(reward.get<double>()),
          .verdict = text_at(object, "verdict", short_text),
          .answer = text_at(object, "answer", short_text),
          .finish = text_at(object, "finish", short_text),
          .opening = text_at(object, "response", short_text),
          .source = text_at(object, "source", short_text)};
}

bool matches_texts(const nlohmann::json& object, const SampleFilter& filter) {
  const auto is = [&](const char* key, const std::string& wanted) {
    return wanted.empty() || object.value(key, "") == wanted;
  };
  return is("verdict", filter.verdict) && is("source", filter.source) &&
         std::ranges::all_of(filter.texts, [&](const std::string& text) {
           return boost::icontains(object.value("response", ""), text) ||
                  boost::icontains(object.value("prompt", ""), text);
         });
}

/// Of `filter`, it applies only what needs the line to be parsed.
std::optional<SampleRow> parse_row(std::int64_t offset, std::string_view line, const SampleFilter& filter = {}) try {
  const nlohmann::json object = nlohmann::json::parse(line);
  return matches_texts(object, filter) ? std::optional(row_of(offset, object)) : std::nullopt;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

/// Moves the start of a character that a token leaves unfinished to the token that finishes it.
void join_split_characters(std::vector<std::string>& pieces) {
  for (std::size_t i = 0; i + 1 < pieces.size(); ++i) {
    std::string& piece = pieces[i];
    if (piece.empty() || last_character(piece).valid) continue;
    std::size_t start = piece.size() - 1;
    while (start > 0 && piece.size() - start < 3 && (static_cast<unsigned char>(piece[start]) & 0xc0U) == 0x80U) {
      --start;
    }
    pieces[i + 1].insert(0, piece, start);
    piece.resize(start);
  }
}

SampleText parse_text(std::int64_t offset, std::string_view line, const std::function<std::string(Token)>& bytes_of) {
  const nlohmann::json object = nlohmann::json::parse(line);
  SampleText text{.row = row_of(offset, object),
                  .prompt = text_at(object, "prompt", long_text),
                  .label = text_at(object, "label", short_text),
                  .response = text_at(object, "response", long_text)};
  std::size_t room = long_text;
  for (const nlohmann::json& turn : object.value("turns", nlohmann::json::array())) {
    if (room < short_text) break;
    const Turn& added = text.turns.emplace_back(Turn{.branch = turn.at("branch"),
                                                     .given = text_at(turn, "given", room / 2),
                                                     .sampled = text_at(turn, "sampled", room / 2)});
    room -= std::min(room, added.given.size() + added.sampled.size());
  }
  if (!object.contains("response_ids")) return text;
  const nlohmann::json& ids = object.at("response_ids");
  for (std::size_t i = 0; i < std::min(ids.size(), max_tokens); ++i) {
    const nlohmann::json& logprob = object.at("logprobs").at(i);
    text.pieces.push_back(bytes_of(ids.at(i).get<Token>()));
    text.logprobs.push_back(logprob.is_number() ? logprob.get<float>() : -std::numeric_limits<float>::infinity());
    text.versions.push_back(object.at("versions").at(i).get<std::int64_t>());
  }
  if (ids.size() > max_tokens) text.pieces.back() += "…";
  join_split_characters(text.pieces);
  return text;
}

/// Where the first line of a step later than `step` starts.
std::int64_t end_of_step(const LineFile& file, double step) {
  std::int64_t low = 0;
  std::int64_t high = file.size();
  while (low < high) {
    const std::int64_t middle = std::max(low, file.line_start(low + (high - low) / 2));
    const std::string line = file.line_at(middle);
    if (number_in_line(line, "\"step\"").value_or(0.0) > step) {
      high = middle;
    } else {
      low = middle + std::ssize(line) + 1;
    }
  }
  return std::min(low, file.size());
}

}  // namespace

SamplePage read_samples(const std::filesystem::path& path, const SampleQuery& query) {
  const LineFile file(path);
  const SampleFilter& filter = query.filter;
  const std::int64_t begin = end_of_step(file, static_cast<double>(filter.first_step) - 1.0);
  const std::int64_t end = std::max(begin, end_of_step(file, static_cast<double>(filter.last_step)));
  const std::int64_t from = std::clamp(file.line_start(query.from), begin, end);

  const bool takes_any_reward = std::isinf(filter.least_reward) && std::isinf(filter.most_reward);

  SamplePage page{.begin = from, .end = from};
  std::int64_t parsed = 0;
  const LineFile::Visit take = [&](std::int64_t offset, std::string_view line) {
    page.begin = std::min(page.begin, offset);
    page.end = std::max<std::int64_t>(page.end, offset + std::ssize(line) + 1);
    const std::optional<double> reward = number_in_line(line, "\"reward\"");
    if (reward ? *reward >= filter.least_reward && *reward <= filter.most_reward : takes_any_reward) {
      parsed += std::ssize(line);
      if (auto row = parse_row(offset, line, filter)) page.rows.push_back(std::move(*row));
    }
    return page.rows.size() < page_rows && parsed < max_parsed_bytes && page.end - page.begin < max_searched_bytes;
  };
  if (query.backwards) {
    file.backwards(begin, from, take);
    std::ranges::reverse(page.rows);
  } else {
    file.forwards(from, end, take);
  }
  page.more_before = page.begin > begin;
  page.more_after = page.end < end;
  return page;
}

SampleGroup read_group(const std::filesystem::path& path, std::int64_t offset,
                       const std::function<std::string(Token)>& bytes_of) {
  const LineFile file(path);
  const std::string chosen_line = file.line_at(std::max<std::int64_t>(0, offset));
  const std::optional<SampleRow> chosen = parse_row(offset, chosen_line);
  if (!chosen) return {};

  // With few prompts, a step may hold one row twice, so siblings must also be numbered in sequence.
  SampleGroup group{.rows = {*chosen}};
  const auto gather = [&](std::int64_t direction) {
    return [&, direction, count = std::size_t{0}](std::int64_t at, std::string_view line) mutable {
      const std::optional<SampleRow> row = parse_row(at, line);
      const bool follows = row && row->step == chosen->step && row->source == chosen->source &&
                           row->row == chosen->row && row->sample == group.rows.back().sample + direction;
      if (follows) group.rows.push_back(*row);
      return follows && ++count < max_siblings_a_side;
    };
  };
  file.backwards(0, offset, gather(-1));
  std::ranges::reverse(group.rows);
  const std::size_t place = group.rows.size() - 1;
  file.forwards(offset + std::ssize(chosen_line) + 1, file.size(), gather(1));

  for (std::size_t i = 0; i < std::min(whole_texts, group.rows.size()); ++i) {
    const std::int64_t at = group.rows[(place + i) % group.rows.size()].offset;
    group.texts.push_back(parse_text(at, file.line_at(at), bytes_of));
  }
  return group;
}

}  // namespace troupe
