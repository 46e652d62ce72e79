#include "apps/console/group_view.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "engines/support/plural.h"

namespace troupe::console {
namespace {

constexpr int least_column_width = 36;
constexpr int label_width = 8;
constexpr std::ptrdiff_t short_prompt_lines = 4;

/// Levels run from fresh or likely tokens to stale or surprising ones. Without colour, text attributes mark them.
Style level_style(std::int64_t level) {
  constexpr auto coloured = std::to_array<Style>(
      {{.tone = Tone::good}, {.tone = Tone::accent}, {.tone = Tone::warning}, {.tone = Tone::bad, .underlined = true}});
  constexpr auto plain = std::to_array<Style>({faint, {}, {.underlined = true}, {.inverted = true}});
  return (uses_colour() ? coloured : plain).at(std::clamp<std::int64_t>(level, 0, 3));
}

std::int64_t surprise(float logprob) {
  return std::ranges::count_if(std::array{0.9F, 0.5F, 0.1F}, [&](float bound) { return std::exp(logprob) < bound; });
}

Line response_text(const SampleText& text, Colouring colouring) {
  const std::size_t tokens = std::min({text.pieces.size(), text.versions.size(), text.logprobs.size()});
  if (colouring == Colouring::none || tokens == 0) {
    return text.response.empty() ? Line("(empty)", faint) : Line(text.response);
  }
  Line line;
  for (std::size_t i = 0; i < tokens; ++i) {
    const bool by_version = colouring == Colouring::version;
    line.add(text.pieces[i],
             level_style(by_version ? text.row.step - 1 - text.versions[i] : surprise(text.logprobs[i])));
  }
  return line;
}

Line field(const char* label, const Line& value) {
  return Line(label, faint).fit(label_width).add(value);
}

/// What the model was given is faint, and what it wrote is plain.
Lines turn_lines(const std::vector<Turn>& turns, int width) {
  Lines lines;
  const std::int64_t branches = turns.back().branch + 1;
  std::int64_t number = 0;
  for (std::size_t index = 0; index < turns.size(); ++index) {
    const Turn& turn = turns[index];
    number = index > 0 && turns[index - 1].branch == turn.branch ? number + 1 : 1;
    const std::string branch = branches > 1 ? fmt::format("branch {} of {}, ", turn.branch + 1, branches) : "";
    lines.emplace_back(fmt::format("▸ {}turn {}", branch, number), Style{.tone = Tone::accent});
    append(lines, Line(turn.given, faint).add(turn.sampled).wrapped(width));
  }
  return lines;
}

Lines response_column(const SampleText& text, Colouring colouring, int width) {
  const SampleRow& row = text.row;
  Line heading(fmt::format("#{}", row.sample), strong);
  heading.add("  reward ", faint).add(reward_text(row.reward), strong).add("  " + row.verdict, verdict_style(row));
  Line facts(row.finish == "length" ? "truncated" : "finished", row.finish == "length" ? Style{Tone::warning} : faint);
  if (!text.versions.empty()) {
    const auto [oldest, newest] = std::ranges::minmax(text.versions);
    facts.add(fmt::format(", {}, v{}", plural(text.versions.size(), "token"), oldest), faint);
    if (newest > oldest) facts.add(fmt::format("-{}", newest), faint);
  }
  Lines lines = {heading, field("answer", row.answer.empty() ? Line("(none)", faint) : Line(row.answer)), facts,
                 Line()};
  const bool by_turn = !text.turns.empty() && (colouring == Colouring::none || text.pieces.empty());
  append(lines, by_turn ? turn_lines(text.turns, width) : response_text(text, colouring).wrapped(width));
  return lines;
}

Line rule(int width) {
  Line line;
  for (int i = 0; i < width; ++i) line.add("─", faint);
  return line;
}

}  // namespace

Style verdict_style(const SampleRow& row) {
  if (row.verdict == "scored") return faint;
  return {.tone = row.verdict == "correct" ? Tone::good : row.verdict == "wrong" ? Tone::bad : Tone::warning};
}

void GroupView::open(std::int64_t offset, bool evaluation) {
  offset_ = offset;
  evaluation_ = evaluation;
  is_loaded_ = false;
  group_ = {};
  scroll_ = {};
  if (!poll_.waiting) poll_ = {};
}

void GroupView::refresh() {
  if (is_loaded_ || !run_.can_read() || !poll_.due(0.0)) return;
  run_.records.ask(
      poll_,
      [offset = offset_, evaluation = evaluation_](RunLink& link) { return link.records().group(offset, evaluation); },
      [this, offset = offset_, evaluation = evaluation_](SampleGroup group) {
        if (offset != offset_ || evaluation != evaluation_) return;
        group_ = std::move(group);
        is_loaded_ = true;
        lines_width_ = 0;
      });
}

Element GroupView::draw(int /*width*/, int /*height*/) {
  Line title("group", strong);
  if (group_.texts.empty()) {
    const std::string why = why_nothing(run_, poll_, "This sample is gone: the run went back to a checkpoint.");
    return panel(title, [why](int /*columns*/, int /*rows*/) { return note(why); });
  }
  const SampleRow& first = group_.texts.front().row;
  title.add(fmt::format(" step {}, row {}", first.step, first.row), faint);
  return panel(title, [this](int columns, int rows) {
    if (std::exchange(lines_width_, columns) != columns) lines_ = lay_out(columns);
    const Lines key = colouring_ == Colouring::none ? Lines() : legend().wrapped(columns);
    return ftxui::vbox({show(scroll_.window(lines_, rows - static_cast<int>(key.size()))), ftxui::filler(), show(key)});
  });
}

Lines GroupView::lay_out(int width) const {
  const SampleText& first = group_.texts.front();
  const int columns = std::clamp((width + 3) / (least_column_width + 3), 1, static_cast<int>(group_.texts.size()));
  Lines lines = field("prompt", Line(first.prompt)).wrapped(width, label_width);
  // A prompt's question comes last, after any instructions.
  if (const std::ptrdiff_t hidden = std::ssize(lines) - short_prompt_lines; hidden > 1 && !whole_prompt_) {
    lines.erase(lines.begin(), lines.begin() + hidden);
    lines.insert(lines.begin(), field("prompt", Line(fmt::format("… {} lines before; o shows them", hidden), faint)));
  }
  if (!first.label.empty()) lines.push_back(field("label", Line(first.label)));

  Line rewards;
  for (const SampleRow& row : group_.rows) {
    Style style = row.verdict == "scored" ? Style{} : verdict_style(row);
    style.inverted = std::any_of(group_.texts.begin(), group_.texts.begin() + columns,
                                 [&](const SampleText& text) { return text.row.offset == row.offset; });
    rewards.add(reward_text(row.reward), style).add("  ");
  }
  append(lines, field("rewards", rewards).wrapped(width, label_width));
  lines.push_back(rule(width));

  const int column_width = (width + 3) / columns - 3;
  std::vector<Lines> responses;
  std::size_t longest = 0;
  for (int i = 0; i < columns; ++i) {
    longest =
        std::max(longest, responses.emplace_back(response_column(group_.texts[i], colouring_, column_width)).size());
  }
  for (std::size_t y = 0; y < longest; ++y) {
    Line& line = lines.emplace_back();
    for (Lines& response : responses) {
      if (line.width() > 0) line.add(" │ ", faint);
      line.add((y < response.size() ? std::move(response[y]) : Line()).fit(column_width));
    }
  }
  return lines;
}

Line GroupView::legend() const {
  const SampleText& first = group_.texts.front();
  if (first.pieces.empty()) return Line("Tokens can be coloured only with run.log_samples: tokens.", {Tone::warning});
  const bool by_version = colouring_ == Colouring::version;
  Line line(by_version ? "tokens by version:" : "tokens by log-probability:", faint);
  constexpr std::array ranges = {"p ≥ 90%", "≥ 50%", "≥ 10%", "< 10%"};
  for (std::int64_t level = 0; level < 4; ++level) {
    const std::int64_t version = first.row.step - 1 - level;
    if (by_version && version < 0) break;
    const std::string name = fmt::format("v{}{}", version, level == 0 ? " (fresh)" : level == 3 ? " or older" : "");
    line.add("  ").add(by_version ? name : ranges.at(level), level_style(level));
  }
  return line;
}

void GroupView::on_key(const Key& key) {
  scroll_.on_key(key);
  if (key == "t") colouring_ = static_cast<Colouring>((static_cast<int>(colouring_) + 1) % 3);
  if (key == "o") whole_prompt_ = !whole_prompt_;
  if (key == "t" || key == "o") lines_width_ = 0;

  const auto shown = std::ranges::find(group_.rows, offset_, &SampleRow::offset);
  if ((key != "left" && key != "right") || shown == group_.rows.end()) return;
  const std::ptrdiff_t count = std::ssize(group_.rows);
  offset_ = group_.rows[(shown - group_.rows.begin() + (key == "left" ? count - 1 : 1)) % count].offset;
  is_loaded_ = false;
}

std::vector<KeyHint> GroupView::hints() const {
  return {{"←→", "responses"}, {"↑↓", "scroll"}, {"t", "colour tokens"}, {"Esc", "back"}};
}

}  // namespace troupe::console
