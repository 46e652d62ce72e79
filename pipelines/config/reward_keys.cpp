#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <set>

#include "engines/rewards/built_in_rewards.h"
#include "pipelines/config/key_table.h"
#include "pipelines/config/paths.h"
#include "pipelines/config/sources.h"
#include "pipelines/config/spelling.h"

namespace troupe {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

namespace {

using Kind = YamlValue::Kind;

constexpr Range any_number{.low = -std::numeric_limits<double>::infinity()};
constexpr std::int64_t max_concurrency = 1024;

// NOLINTBEGIN(bugprone-throwing-static-initialization): only a lack of memory could throw.
/// The built-in kinds that read each key.
const std::map<std::string, Names> readers{{"pattern", {"regex"}},
                                           {"target", {"length"}},
                                           {"answer", {"math"}},
                                           {"path", {"model"}},
                                           {"micro_batch_tokens", {"model"}},
                                           {"command", {"command"}},
                                           {"folder", {"command"}},
                                           {"files", {"command"}},
                                           {"url", {"http"}},
                                           {"token_env", {"http"}},
                                           {"concurrency", {"command", "http"}},
                                           {"timeout_seconds", {"command", "http"}},
                                           {"retries", {"command", "http"}},
                                           {"outage_seconds", {"command", "http"}},
                                           {"failure_reward", {"command", "http"}}};

const std::map<std::string, std::string> required_keys{
    {"regex", "pattern"}, {"model", "path"}, {"command", "command"}, {"http", "url"}};
// NOLINTEND(bugprone-throwing-static-initialization)

Names single_kinds() {
  Names names = rewards().names();
  std::erase(names, sum_kind);
  std::erase(names, by_source_kind);
  return names;
}

Field signed_number(double& target) {
  Field field = number(target, any_number);
  field.accepts = "a number";
  field.read = [read = field.read](const Entry& entry) {
    try {
      read(entry);
    } catch (const InputError&) {
      throw InputError("got '" + entry.value.text + "'; give a number");
    }
  };
  return field;
}

/// Null is no path.
Field optional_path(std::string& target, PathResolver resolve) {
  const Field plain = path(target, resolve);
  return {.accepts = plain.accepts,
          .read =
              [plain](const Entry& entry) {
                if (entry.value.kind != Kind::null) plain.read(entry);
              },
          .write = [plain, &target] { return target.empty() ? "null" : plain.write(); }};
}

Field paths(std::vector<std::string>& target) {
  return {.accepts = "a path or a list of paths",
          .read =
              [&target](const Entry& entry) {
                Names given;
                texts(given).read(entry);
                for (std::string& each : given) each = resolve_path(each, entry.folder);
                target = given;
              },
          .write =
              [&target] {
                Names escaped(target.size());
                std::ranges::transform(target, escaped.begin(), escape_variables);
                return texts(escaped).write();
              }};
}

/// The command runs in the folder of the file that names it, unless `folder` is given.
Field reward_command(RewardSettings& reward) {
  Field words = command(reward.command);
  words.read = [&reward, read = words.read](const Entry& entry) {
    read(entry);
    if (reward.folder.empty() && !reward.command.empty()) reward.folder = resolve_path(".", entry.folder);
  };
  return words;
}

/// The keys that a lone reward and an item of a list share.
void add_kind_keys(KeyTable& table, RewardSettings& reward) {
  table.add("pattern", text(reward.pattern), "For regex: what must match. A capture group must equal the label.");
  table.add("target", whole(reward.target, 1), "For length: the best length, in characters.");
  table.add("answer",
            choice(reward.answer, {{"marked", AnswerPlace::marked},
                                   {"last_number", AnswerPlace::last_number},
                                   {"strict", AnswerPlace::strict}}),
            "For math: last_number reads a response that marks no answer; strict is SkyRL's rule for GSM8K.");
  table.add("path", optional_path(reward.path, resolve_model_path),
            "For model: a sequence classifier's folder or hub name.");
  table.add("micro_batch_tokens", whole(reward.micro_batch_tokens, 1), "For model: tokens in one forward pass.");
  table.add("command", reward_command(reward), "For command: the program that scores. No shell reads it.");
  table.add("folder", optional_path(reward.folder, resolve_path),
            "For command: where it runs. Left out, the folder of the file that names it.");
  table.add("files", paths(reward.files), "For command: what else it needs on a host that shares no files.");
  table.add("url", text(reward.url), "For http: where each group is posted.");
  table.add("token_env", text(reward.token_env), "For http: the environment variable that holds a bearer token.");
  table.add("concurrency", whole(reward.concurrency, 1, max_concurrency),
            "For command and http: groups that a worker has scored at once.");
  table.add("timeout_seconds", number(reward.timeout_seconds, {.high = 1e6, .excludes_low = true}),
            "For command and http: the deadline of one try at a group.");
  table.add("retries", whole(reward.retries, 0, 100), "For command and http: further tries after a failure.");
  table.add("outage_seconds",
            or_else("auto", reward.outage_seconds, [](double& limit) { return number(limit, {.high = 1e6}); }),
            "For command and http: for how long a group is tried again while its service is down; auto is 600, or 0 "
            "with retries: 0.");
  table.add("failure_reward", failure_reward_field(reward.failure_reward, reward.abstain_on_failure),
            "For command and http: what a response gets when every try has failed, or for None. abstain leaves it out, "
            "and null ends the run unless it was None.");
  table.add("options", options(reward.options), "For a reward that you register.");
}

std::vector<Key> part_keys(RewardSettings& part) {
  KeyTable table;
  table.add("kind", name(part.kind, single_kinds()), "");
  table.add("name", text(part.name), "");
  table.add("weight", signed_number(part.weight), "");
  add_kind_keys(table, part);
  return table.take();
}

void read_nested(const Field& field, const Entry& entry) {
  if (!field.takes_names || entry.value.kind != Kind::map) {
    if (entry.value.kind == Kind::map) throw InputError("got a map; give " + field.accepts);
    field.read(entry);
    return;
  }
  const std::vector<YamlValue>& items = entry.value.items;
  for (std::size_t i = 0; i < items.size(); i += 2) {
    read_nested(field, {.key = entry.key + "." + items[i].text, .value = items[i + 1], .folder = entry.folder});
  }
}

RewardSettings read_part(const YamlValue& item, const std::filesystem::path& folder) {
  RewardSettings part;
  const std::vector<Key> keys = part_keys(part);
  if (item.kind != Kind::map) {
    keys.front().field.read({.value = item});
    return part;
  }
  Names known(keys.size());
  std::ranges::transform(keys, known.begin(), &Key::name);
  std::set<std::string> given;
  for (std::size_t i = 0; i < item.items.size(); i += 2) {
    const std::string& key_name = item.items[i].text;
    try {
      const auto key = std::ranges::find(keys, key_name, &Key::name);
      if (key == keys.end())
        throw InputError("unknown key; give " + nearest_name(key_name, known).value_or(list_names(known)));
      if (!given.insert(key_name).second) throw InputError("is given twice; keep one");
      read_nested(key->field, {.key = "reward." + key_name, .value = item.items[i + 1], .folder = folder});
    } catch (const InputError& error) {
      throw InputError(key_name + ": " + error.what());
    }
  }
  if (!given.contains("kind")) throw InputError("has no kind; write {kind: math, weight: 1}");
  for (const std::string& key : given) {
    if (const auto why = why_unread(key, part.kind)) throw InputError(key + ": would have no effect: " + *why);
  }
  return part;
}

std::vector<RewardSettings> read_parts(const Entry& entry) {
  if (entry.value.items.empty()) throw InputError("the list is empty; give at least one reward");
  std::vector<RewardSettings> parts;
  for (const YamlValue& item : entry.value.items) {
    try {
      parts.push_back(read_part(item, entry.folder));
    } catch (const InputError& error) {
      throw InputError(fmt::format("item {}: {}", parts.size() + 1, error.what()));
    }
  }
  return parts;
}

std::string write_parts(std::vector<RewardSettings> parts) {
  Names items;
  for (RewardSettings& part : parts) {
    part.name = part_name(part);
    Names members;
    for (const Key& key : part_keys(part)) {
      if (!why_unread(key.name, part.kind)) members.push_back(key.name + ": " + key.field.write());
    }
    items.push_back(fmt::format("{{{}}}", fmt::join(members, ", ")));
  }
  return fmt::format("[{}]", fmt::join(items, ", "));
}

Field kind_or_list(RewardSettings& reward) {
  const Field single = name(reward.kind, single_kinds());
  return {.accepts = single.accepts + ", or a list of rewards with weights",
          .read =
              [single, &reward](const Entry& entry) {
                if (entry.value.kind != Kind::list) {
                  single.read(entry);
                  return;
                }
                reward.parts = read_parts(entry);
                reward.kind = sum_kind;
              },
          .write = [&reward] { return reward.parts.empty() ? reward.kind : write_parts(reward.parts); }};
}

}  // namespace

std::optional<std::string> why_unread(const std::string& key, const std::string& kind) {
  static const std::set<std::string> built_in{"command", "exact", "http", "length", "math", "model", "regex", sum_kind};
  if (key == "options" && built_in.contains(kind)) return "the built-in rewards take no options";
  const auto found = readers.find(key);
  if (found == readers.end() || std::ranges::count(found->second, kind) > 0) return std::nullopt;
  if (kind == sum_kind) return "the reward is a list, whose items have their own keys";
  return fmt::format("only reward.kind: {} reads it", list_names(found->second));
}

Field failure_reward_field(std::optional<double>& reward, bool& abstains) {
  const Field plain =
      or_else("null", reward, [](double& value) { return number(value, {.low = -1e30, .high = 1e30}); });
  return {.accepts = "a number, abstain or null",
          .read =
              [plain, &reward, &abstains](const Entry& entry) {
                const bool is_word = entry.value.text == "abstain";
                try {
                  if (!is_word) plain.read(entry);
                } catch (const InputError&) {
                  throw InputError("got '" + entry.value.text + "'; give a number, abstain or null");
                }
                if (is_word) reward.reset();
                abstains = is_word;
              },
          .write = [plain, &abstains] { return abstains ? "abstain" : plain.write(); }};
}

void add_one_reward(KeyTable& table, RewardSettings& reward) {
  table.add("kind", kind_or_list(reward), "How responses are scored.");
  add_kind_keys(table, reward);
}

void add_reward_keys(KeyTable& table, Config& config) {
  table.section("reward");
  add_one_reward(table, config.reward);
  table.add("workers", whole(config.reward_workers, 1, max_count), "Processes that score.");
}

std::optional<std::string> required_reward_key(const std::string& kind) {
  const auto required = required_keys.find(kind);
  return required == required_keys.end() ? std::nullopt : std::optional(required->second);
}

void check_reward_keys(const Config& config, Diagnostics& diagnostics) {
  const std::optional<std::string> required = required_reward_key(config.reward.kind);
  if (!required || config.places.contains("reward." + *required)) return;
  diagnostics.refuse(config.place("reward.kind"), "reward." + *required,
                     "is required by reward.kind: " + config.reward.kind + "; add it");
}

std::optional<std::string> why_reward_key_unused(const std::string& key, const Config& config) {
  if (key != "reward.workers" && !uses_default_reward(config)) return "no source is scored by this section";
  return why_unread(key.substr(key.find('.') + 1), config.reward.kind);
}

}  // namespace troupe
