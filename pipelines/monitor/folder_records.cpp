#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <utility>

#include "engines/hub/hub_model.h"
#include "engines/hub/model_source.h"
#include "engines/support/files.h"
#include "engines/text/text_codec.h"
#include "pipelines/config/yaml.h"
#include "pipelines/monitor/line_file.h"
#include "pipelines/monitor/metric_history.h"
#include "pipelines/monitor/run_records.h"
#include "pipelines/monitor/sample_file.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t page_lines = 500;
constexpr std::size_t max_line_bytes = 2000;
constexpr const char* controller_log = "troupe";

/// Only these settings are sent to consoles, since others may hold a reward's credentials.
constexpr auto shown_settings = std::to_array<std::string_view>({"model.path",
                                                                 "reward.kind",
                                                                 "environment.kind",
                                                                 "policy.schedule",
                                                                 "policy.warmup_steps",
                                                                 "generator.workers",
                                                                 "generator.max_batch",
                                                                 "generator.quantization",
                                                                 "rollout.max_staleness",
                                                                 "rollout.max_new_tokens",
                                                                 "rollout.ignore_eos",
                                                                 "algorithm.advantage",
                                                                 "algorithm.epochs",
                                                                 "cluster.launcher",
                                                                 "cluster.weight_dtype",
                                                                 "run.dtype",
                                                                 "run.device",
                                                                 "run.deterministic",
                                                                 "policy.offload",
                                                                 "critic.offload"});

std::map<std::string, std::string> read_settings(const fs::path& config) try {
  std::map<std::string, std::string> settings;
  const YamlValue root = parse_yaml(read_file(config));
  for (std::size_t i = 0; i + 1 < root.items.size(); i += 2) {
    const std::vector<YamlValue>& section = root.items[i + 1].items;
    for (std::size_t j = 0; j + 1 < section.size(); j += 2) {
      const std::string key = root.items[i].text + "." + section[j].text;
      if (std::ranges::find(shown_settings, key) != shown_settings.end()) settings[key] = section[j + 1].text;
    }
  }
  return settings;
} catch (const InputError&) {
  return {};
}

std::unique_ptr<TextCodec> open_tokenizer(const std::string& model) try {
  HubSettings cache_only = hub_settings_from_environment();
  cache_only.offline = true;
  const ModelSource source = !fs::exists(model) && is_hub_name(model)
                                 ? open_hub_model(model, cache_only, WeightAccess::none)
                                 : open_model(model, WeightAccess::none);
  return std::make_unique<TextCodec>(source.name, source.files);
} catch (const InputError&) {
  return nullptr;
}

/// The controller's log comes first, and generator-2 before generator-10.
std::vector<std::string> log_names(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".log" && entry.is_regular_file(ignored)) names.push_back(entry.path().stem());
  }
  std::ranges::sort(names, {}, [](const std::string& name) {
    return std::tuple(name != controller_log, name.substr(0, name.rfind('-')), name.size(), name);
  });
  return names;
}

class FolderRecords final : public RunRecords {
 public:
  explicit FolderRecords(const fs::path& folder) : folder_(folder), metrics_(folder / "metrics.jsonl") {}

  History history(const std::string& metric) override {
    History history = metrics_.read(metric);
    history.settings = read_settings(folder_ / "config.yaml");
    return history;
  }

  SamplePage samples(const SampleQuery& query) override {
    return read_samples(samples_file(query.filter.evaluation), query);
  }

  SampleGroup group(std::int64_t offset, bool evaluation) override {
    return read_group(samples_file(evaluation), offset, [this](Token token) { return bytes_of(token); });
  }

  LogPage logs(const LogQuery& query) override {
    LogPage page{.names = log_names(folder_ / "logs")};
    if (page.names.empty()) return page;
    page.name = std::ranges::find(page.names, query.name) != page.names.end() ? query.name : page.names.front();
    const LineFile file(folder_ / "logs" / (page.name + ".log"));
    page.begin = page.end = file.line_start(query.end);
    file.backwards(0, page.end, [&](std::int64_t offset, std::string_view line) {
      page.lines.emplace_back(line.substr(0, max_line_bytes));
      if (line.size() > max_line_bytes) page.lines.back() += "…";
      page.begin = offset;
      return page.lines.size() < page_lines;
    });
    std::ranges::reverse(page.lines);
    return page;
  }

 private:
  [[nodiscard]] fs::path samples_file(bool evaluation) const {
    return folder_ / (evaluation ? "eval_samples.jsonl" : "samples.jsonl");
  }

  /// A special token, or any without a tokenizer, is spelt as its id.
  std::string bytes_of(Token token) {
    if (!std::exchange(sought_tokenizer_, true)) {
      if (fs::exists(folder_ / "model")) tokenizer_ = open_tokenizer(folder_ / "model");
      if (!tokenizer_) tokenizer_ = open_tokenizer(read_settings(folder_ / "config.yaml")["model.path"]);
    }
    const std::string bytes(tokenizer_ ? tokenizer_->token_bytes(token) : "");
    return bytes.empty() ? "<" + std::to_string(token) + ">" : bytes;
  }

  fs::path folder_;
  MetricHistory metrics_;
  bool sought_tokenizer_ = false;
  std::unique_ptr<TextCodec> tokenizer_;
};

}  // namespace

std::unique_ptr<RunRecords> folder_records(const fs::path& folder) {
  return std::make_unique<FolderRecords>(folder);
}

}  // namespace troupe
