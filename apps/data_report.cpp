#include "apps/data_report.h"

#include <fmt/format.h>

#include "engines/data/data_settings.h"
#include "engines/data/prompt_source.h"

namespace troupe {

std::string describe_data(const std::string& key, const DataSummary& summary, const char* things) {
  std::string text =
      fmt::format("{}: {} {}{}{}; tokens: min {}, median {}, p90 {}, p99 {}, max {}\n", key, summary.rows, things,
                  summary.files > 1 ? fmt::format(" in {} files", summary.files) : "",
                  summary.skipped > 0 ? fmt::format(", and {} skipped", summary.skipped) : "", summary.shortest,
                  summary.median, summary.p90, summary.p99, summary.longest);
  for (const std::string& format : summary.formats) text += "  " + format + "\n";
  return text;
}

std::string describe_first(const Prompt& prompt) {
  return fmt::format("first prompt, as the model sees it ({} tokens):\n-----\n{}\n-----\n", prompt.tokens.size(),
                     prompt.text);
}

}  // namespace troupe
