#include "apps/console/frame.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "apps/console/progress.h"
#include "apps/console/typed_input.h"
#include "engines/support/error.h"
#include "engines/text/unicode/utf8.h"

namespace troupe::console {
namespace {

constexpr int least_width = 40;
constexpr int least_height = 12;

struct Tab {
  const char* name;
  std::unique_ptr<View> (*make)(Attachment&);
};

constexpr auto tabs = std::to_array<Tab>({{"overview", overview},
                                          {"timeline", timeline_view},
                                          {"samples", samples_view},
                                          {"logs", logs_view},
                                          {"workers", workers_view},
                                          {"metrics", metrics_view}});

Line state_badge(const RunStatus& status) {
  const bool stalled = is_live(status.state) && !status.stall.empty();
  const std::string state = stalled ? "stalled" : status.state;
  const bool is_bad = stalled || state == "failed" || state == run_state::killed || state == run_state::unresponsive;
  const Tone tone = is_bad ? Tone::bad : state == "running" || state == "done" ? Tone::good : Tone::warning;
  return Line(" " + state + " ", {.tone = tone, .bold = true, .inverted = true});
}

Line progress(const Pulse& pulse, int width) {
  const RunStatus& status = pulse.status;
  Line left = Line(" ").add(state_badge(status)).add(" step ", faint).add(std::to_string(status.step), strong);
  if (status.steps > 0) left.add(fmt::format("/{}", status.steps));
  Line right;
  if (pulse.seconds > 0.0 && width >= 60) right.add(clock_time(pulse.seconds)).add(" elapsed ", faint);
  if (status.steps <= 0) return spread(left, right, width);

  const auto pace = pulse.pace.find("time/step");
  if (pace != pulse.pace.end() && is_live(status.state) && status.stall.empty() && status.step < status.steps) {
    right.add(" " + clock_time(pace->second * static_cast<double>(status.steps - status.step))).add(" left ", faint);
  }
  const double share = static_cast<double>(status.step) / static_cast<double>(status.steps);
  const std::string percent = fmt::format(" {:3}%  ", static_cast<int>(100 * std::clamp(share, 0.0, 1.0)));
  const int room = width - left.width() - right.width() - static_cast<int>(percent.size()) - 2;
  if (room < 4) return spread(left, right, width);
  return left.add("  ").add(bar(share, room, Tone::good)).add(percent).add(right);
}

/// The `lr` command sets the learning rate before its schedule, while `policy/lr` is the rate after it.
std::string rate_question(History history) {
  if (!history.series.contains("policy/lr")) return "Learning rate before its schedule:";
  const double used = history.series.at("policy/lr").last;
  if (history.settings["policy.schedule"] == "constant" && history.settings["policy.warmup_steps"] == "0") {
    return fmt::format("Learning rate (now {:g}):", used);
  }
  return fmt::format("Learning rate before its schedule (after it, the last step had {:g}):", used);
}

Line hint_line(const std::vector<KeyHint>& hints, int width) {
  Line line;
  for (const KeyHint& hint : hints) {
    Line next(line.width() == 0 ? " " : "  ");
    next.add(hint.keys, {.tone = Tone::accent, .bold = true}).add(" ").add(hint.effect, faint);
    if (line.width() + next.width() > width) break;
    line.add(next);
  }
  return line;
}

}  // namespace

Frame::Frame(Attachment& run) : run_(run) {
  for (const Tab& tab : tabs) views_.push_back(tab.make(run));
}

Element Frame::draw(int width, int height) {
  if (width < least_width || height < least_height) {
    return note(fmt::format("The console needs {}x{}; q quits.", least_width, least_height));
  }
  return ftxui::vbox({show({heading(width), progress(run_.pulse, width)}),
                      fitted([this](int columns, int rows) { return shown().draw(columns, rows); }),
                      show(bottom(width))});
}

Line Frame::heading(int width) const {
  Line names;
  for (std::size_t i = 0; i < tabs.size(); ++i) {
    const bool is_shown = i == current_ && !shows_help_;
    Line tab = Line(fmt::format(" {} ", i + 1), {.tone = Tone::accent});
    if (is_shown || width >= 76) tab.add(tabs.at(i).name).add(is_shown || width >= 90 ? " " : "");
    names.add(is_shown ? tab.restyle(selected) : tab);
  }
  return spread(Line(" troupe ", {.tone = Tone::accent, .bold = true}).add(run_.name, strong), names, width);
}

Lines Frame::bottom(int width) const {
  Lines lines;
  if (run_.notice) lines = Line(" ").add(*run_.notice).wrapped(width - 1, 3);
  if (const std::optional<Prompt>& prompt = run_.prompt) {
    Line line(" " + prompt->question, {.tone = Tone::warning, .bold = true});
    append(lines, line.add(" " + prompt->typed).add(" ", {.inverted = true}).wrapped(width, 1));
  }
  if (!lines.empty()) return lines;
  const Line always = hint_line({{"?", "keys"}, {"q", "quit"}}, width).add(" ");
  return {spread(hint_line(shown().hints(), width - always.width() - 1), always, width)};
}

void Frame::on_key(const Key& key) {
  if (!run_.is_sending()) run_.notice.reset();
  if (run_.prompt) {
    answer_prompt(key);
  } else if (key == "q") {
    closed_ = true;
  } else if (key == "?" || (shows_help_ && key == "escape")) {
    shows_help_ = !shows_help_;
  } else if (key == "tab" || key == "shift tab") {
    current_ = (current_ + (key == "tab" ? 1 : tabs.size() - 1)) % tabs.size();
    shows_help_ = false;
  } else if (key.size() == 1 && key[0] >= '1' && std::cmp_less(key[0] - '1', tabs.size())) {
    current_ = key[0] - '1';
    shows_help_ = false;
  } else if (!give_command(key)) {
    shown().on_key(key);
  }
}

void Frame::answer_prompt(const Key& key) {
  Prompt& prompt = *run_.prompt;
  if (prompt.is_yes_or_no ? key == "y" || key == "Y" : key == "enter") {
    try {
      prompt.accept(prompt.typed);
      run_.prompt.reset();
    } catch (const InputError& error) {
      run_.tell(std::string("✗ ") + error.what(), Tone::bad);
    }
  } else if (prompt.is_yes_or_no || key == "escape") {
    run_.prompt.reset();
  } else if (key == "backspace" && !prompt.typed.empty()) {
    prompt.typed.resize(prompt.typed.size() - last_character(prompt.typed).size);
  } else if (key == "ctrl-u") {
    prompt.typed.clear();
  } else if (count_characters(key) == 1 && prompt.typed.size() < 200) {
    prompt.typed += key;
  }
}

bool Frame::give_command(const Key& key) {
  constexpr std::string_view command_keys = "prceCls";
  if (key.size() != 1 || command_keys.find(key) == std::string_view::npos) return false;
  const auto ask_for = [this](const std::string& question, const char* command) {
    run_.prompt = {question, [this, command](const std::string& value) { run_.send(parse_command(command, value)); }};
  };
  if (const std::string& state = run_.pulse.status.state; !is_live(state)) {
    run_.tell("✗ the run takes no commands, since its state is " + state, Tone::bad);
  } else if (key == "s") {
    run_.prompt = {.question = "Save and stop the run? (y/n)",
                   .accept = [this](const std::string& /*yes*/) { run_.send({.action = Action::stop}); },
                   .is_yes_or_no = true};
  } else if (key == "C") {
    ask_for("The checkpoint's name:", "checkpoint");
  } else if (key == "l") {
    ask_for(run_.history ? rate_question(*run_.history) : "Learning rate before its schedule:", "lr");
  } else {
    constexpr std::array actions = {Action::pause, Action::resume, Action::checkpoint, Action::evaluate};
    run_.send({.action = actions.at(command_keys.find(key))});
  }
  return true;
}

}  // namespace troupe::console
