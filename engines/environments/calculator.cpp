#include "engines/environments/calculator.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "engines/environments/arithmetic.h"

namespace troupe {
namespace {

constexpr std::string_view open_tag = "<calc>";
constexpr std::string_view close_tag = "</calc>";

std::string display(std::optional<double> value) {
  if (!value) return "error: write numbers, + - * / ^ and brackets";
  if (!std::isfinite(*value)) return "error: undefined or too large";
  return fmt::format("{:.15g}", *value + 0.0);  // The sum turns -0 into 0.
}

EnvironmentStep last_step(bool called) {
  return {.done = true, .metrics = {{"used_calculator", called ? 1.0 : 0.0}}};
}

EnvironmentStep answer(std::string text) {
  return {.observations = {{.content = std::move(text)}}, .metrics = {{"used_calculator", 1.0}}, .state = ""};
}

class TaggedCalculator final : public Environment {
 public:
  Opening init(const EpisodeStart& start) override {
    called_ = start.state.has_value();
    return {.stop = {std::string(close_tag)}};
  }

  EnvironmentStep step(const std::string& action) override {
    const std::size_t end = action.rfind(close_tag);
    if (end == std::string::npos) return last_step(called_);
    called_ = true;
    std::optional<double> value;
    if (const std::size_t tag = action.rfind(open_tag, end); tag != std::string::npos) {
      value = evaluate_arithmetic(std::string_view(action).substr(0, end).substr(tag + open_tag.size()));
    }
    return answer("<result>" + display(value) + "</result>");
  }

 private:
  bool called_ = false;
};

/// The arithmetic may start in the prompt, but not before an earlier result.
class PocketCalculator final : public Environment {
 public:
  Opening init(const EpisodeStart& start) override {
    called_ = start.state.has_value();
    prompt_ = start.prompt;
    return {.stop = {"="}};
  }

  EnvironmentStep step(const std::string& action) override {
    const std::size_t end = action.rfind('=');
    if (end == std::string::npos) return last_step(called_);
    const std::string text = (std::exchange(called_, true) ? "" : prompt_) + action.substr(0, end);
    return answer(display(value_at_end(text)));
  }

 private:
  /// The value of the longest run of words at the end of `text` that is arithmetic.
  static std::optional<double> value_at_end(std::string_view text) {
    text.remove_prefix(text.find_last_not_of(arithmetic_characters) + 1);
    if (text.size() > max_arithmetic_length) return std::nullopt;
    while (true) {
      const std::optional<double> value = evaluate_arithmetic(text);
      const std::size_t space = text.find(' ');
      if (value || space == std::string_view::npos) return value;
      text.remove_prefix(space + 1);
    }
  }

  std::string prompt_;
  bool called_ = false;
};

}  // namespace

std::shared_ptr<Environment> make_calculator(const EnvironmentSettings& settings) {
  std::string style = "tags";
  for (const auto& [name, value] : settings.options) {
    if (name != "style") throw InputError("the calculator has no option '" + name + "'; its only one is style");
    style = value;
  }
  if (style == "tags") return std::make_shared<TaggedCalculator>();
  if (style == "equals") return std::make_shared<PocketCalculator>();
  throw InputError("the calculator has no style '" + style + "'; give tags or equals");
}

}  // namespace troupe
