#include "engines/data/load_prompts.h"

#include <spdlog/fmt/fmt.h>

#include <map>
#include <utility>

#include "engines/data/built_in_tasks.h"
#include "engines/data/json_lines.h"
#include "engines/data/prompt_format.h"
#include "engines/data/row_warnings.h"
#include "engines/support/error.h"
#include "engines/support/interrupt.h"
#include "engines/text/utf8.h"

namespace troupe {
namespace {

constexpr std::size_t max_listed_rows = 20;

/// Holds text only, and encodes a prompt when it is asked for.
class RenderedPrompts final : public PromptSource {
 public:
  RenderedPrompts(PromptFormat format, std::vector<Prompt> prompts)
      : format_(std::move(format)), prompts_(std::move(prompts)) {}

  [[nodiscard]] std::size_t size() const override { return prompts_.size(); }

  [[nodiscard]] Prompt at(std::size_t index) const override {
    Prompt prompt = prompts_.at(index);
    prompt.tokens = format_.encode(prompt.text);
    return prompt;
  }

 private:
  PromptFormat format_;
  std::vector<Prompt> prompts_;
};

/// The start of a label, on one line.
std::string excerpt(const std::string& label) {
  constexpr std::size_t longest = 40;
  const std::string start = label.size() > longest ? repair_utf8(label.substr(0, longest)) + "..." : label;
  return nlohmann::ordered_json(start).dump();
}

/// Sorts rows into usable and bad ones.
class RowChecker {
 public:
  RowChecker(std::string source, PromptFormat format, PromptLimits limits)
      : source_(std::move(source)), format_(std::move(format)), limits_(std::move(limits)) {}

  void check(std::size_t line, const std::function<Row()>& read) {
    throw_if_interrupted();
    try {
      const Row row = read();
      prompts_.push_back({.text = checked_text(row), .label = checked_label(row), .row = rows()});
      for (const std::string_view warning : row_warnings(row)) warned_lines_[warning].push_back(line);
    } catch (const InputError& error) {
      if (++bad_rows_ <= max_listed_rows) complaints_ += fmt::format("\n  {}:{}: {}", source_, line, error.what());
    }
  }

  LoadedPrompts finish(BadRows policy) && {
    if (rows() == 0)
      throw InputError(source_ + R"(: has no rows; write one a line, as in {"prompt": ..., "label": ...})");
    if (prompts_.empty()) throw InputError(bad_row_report("cannot be used"));
    if (bad_rows_ > 0 && policy == BadRows::error) {
      throw InputError(bad_row_report("cannot be used; correct them, or set data.bad_rows: skip"));
    }
    LoadedPrompts loaded{.skipped = bad_rows_};
    if (bad_rows_ > 0) loaded.warnings.push_back(bad_row_report("are skipped"));
    for (const auto& [warning, lines] : warned_lines_) {
      const std::string others = lines.size() > 1 ? fmt::format(" (and {} more)", lines.size() - 1) : "";
      loaded.warnings.push_back(fmt::format("{}:{}{}: {}", source_, lines.front(), others, warning));
    }
    loaded.prompts = std::make_shared<RenderedPrompts>(std::move(format_), std::move(prompts_));
    return loaded;
  }

 private:
  [[nodiscard]] std::size_t rows() const { return prompts_.size() + bad_rows_; }

  [[nodiscard]] std::string checked_text(const Row& row) const {
    std::string text = format_.render(row.prompt);
    const std::size_t tokens = format_.encode(text).size();
    if (tokens == 0) throw InputError("the model has no tokens for this prompt; choose another model");
    if (tokens > limits_.max_prompt_tokens) {
      throw InputError(
          fmt::format("the prompt has {} tokens, over the limit of {}; shorten it", tokens, limits_.max_prompt_tokens));
    }
    return text;
  }

  [[nodiscard]] std::string checked_label(const Row& row) const {
    if (!limits_.label_problem) return row.label.value_or("");
    if (!row.label) throw InputError(row.label_trouble);
    if (const std::optional<std::string> problem = limits_.label_problem(*row.label)) {
      throw InputError(fmt::format("label {}: {}", excerpt(*row.label), *problem));
    }
    return *row.label;
  }

  [[nodiscard]] std::string bad_row_report(std::string_view outcome) const {
    std::string report = fmt::format("{}: {} of {} rows {}{}", source_, bad_rows_, rows(), outcome, complaints_);
    if (bad_rows_ > max_listed_rows) report += fmt::format("\n  and {} more", bad_rows_ - max_listed_rows);
    return report;
  }

  std::string source_;
  PromptFormat format_;
  PromptLimits limits_;
  std::vector<Prompt> prompts_;
  std::size_t bad_rows_ = 0;
  std::string complaints_;
  std::map<std::string_view, std::vector<std::size_t>> warned_lines_;
};

}  // namespace

LoadedPrompts load_prompts(const std::string& source, const DataSettings& settings,
                           std::shared_ptr<const TextCodec> codec, const PromptLimits& limits) {
  RowChecker checker(source, PromptFormat(settings, std::move(codec)), limits);
  const RowVisitor check = std::bind_front(&RowChecker::check, &checker);
  if (source.starts_with(built_in_prefix)) {
    visit_built_in_task(source, check);
  } else {
    visit_json_lines(source, settings, check);
  }
  return std::move(checker).finish(settings.bad_rows);
}

}  // namespace troupe
