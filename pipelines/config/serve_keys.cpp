#include "pipelines/config/serve_keys.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>

#include "engines/support/files.h"
#include "pipelines/config/key_table.h"
#include "pipelines/config/paths.h"

namespace troupe {
namespace {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

/// Nothing if `host` is no address.
std::optional<bool> is_loopback(const std::string& host) {
  if (host == "localhost") return true;
  if (in_addr address{}; ::inet_pton(AF_INET, host.c_str(), &address) == 1) return host.starts_with("127.");
  if (in6_addr address{}; ::inet_pton(AF_INET6, host.c_str(), &address) == 1) return host == "::1";
  return std::nullopt;
}

Field base_models_field(ServeConfig& serve) {
  return {.accepts = "a path or a list of paths",
          .read =
              [&serve](const Entry& entry) {
                Names spelt;
                texts(spelt).read(entry);
                Names resolved;
                for (const std::string& model : spelt) resolved.push_back(resolve_model_path(model, entry.folder));
                for (std::size_t at = 0; at < spelt.size(); ++at) serve.spellings[resolved[at]] = spelt[at];
                serve.base_models = resolved;
              },
          .write =
              [&serve] {
                Names escaped(serve.base_models.size());
                std::ranges::transform(serve.base_models, escaped.begin(), escape_variables);
                return texts(escaped).write();
              }};
}

}  // namespace

void add_serve_keys(KeyTable& table, ServeConfig& serve) {
  table.section("serve");
  table.add("host", text(serve.host), "The IP address to listen on. Any but loopback needs serve.api_key_file.");
  table.add("port", whole(serve.port, 0, 65535), "0 takes a free one.");
  table.add("api_key_file",
            or_else("null", serve.api_key_file, [](std::string& file) { return path(file, resolve_path); }),
            "Holds the key that clients must give, which starts with tml-. With null, only your own user is served.");
  table.add("model_name", or_else("null", serve.model_name, [](std::string& name) { return text(name); }),
            "What clients give as base_model; null is model.path.");
  table.add("base_models", base_models_field(serve),
            "Further models that clients may sample from and score with, such as a teacher.");
  table.add("max_body_mb", whole(serve.max_body_mb, 1, 1024), "The largest request, in MiB.");
  table.add("max_pending", whole(serve.max_pending, 1, max_count), "Unfinished requests; more are answered with 429.");
  table.add("max_models", whole(serve.max_models, 1, max_count), "Models in training at once.");
  table.add("max_samplers", whole(serve.max_samplers, 1, max_count),
            "Snapshots that each model keeps in memory for sampling; the least recently used moves to disk.");
  table.add("sampler_disk_gb", number(serve.sampler_disk_gb, {.high = max_count}),
            "The disk space for all such snapshots, in GiB.");
  table.add("recorded_gb", number(serve.recorded_gb, {.high = max_count, .excludes_low = true}),
            "The memory for what record_stability_info records, in GiB.");
  table.add("max_idle_steps", whole(serve.max_idle_steps, 1),
            "A snapshot on disk or a recorded sample goes when its session has taken so many steps without using it.");
  table.add("session_timeout_seconds", number(serve.session_timeout_seconds, positive),
            "Seconds of silence after which a client's models are saved and unloaded. The SDK calls every 10.");
}

std::optional<std::string> read_api_key(const ServeConfig& serve) {
  if (!serve.api_key_file) return std::nullopt;
  constexpr std::size_t shortest = 16;
  std::string key = read_file(*serve.api_key_file);
  key.erase(key.find_last_not_of(" \t\r\n") + 1);
  const bool visible = std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; });
  if (visible && key.starts_with("tml-") && key.size() >= shortest) return key;
  throw InputError(*serve.api_key_file + " must hold one line: tml- and at least 12 more ASCII characters");
}

void derive_server(Config& config, const std::vector<Entry>& entries) {
  for (const Entry& entry : entries) {
    if (entry.key == "model.path") config.serve.spellings[config.model_path] = entry.value.text;
  }
  config.rl.algorithm = {};
  config.generator.quantization = Quantization::none;
  config.cluster.bf16_weights = false;
  // With a LoRA rank above 0, generators load the base that adapters share, and keep it.
  config.lora.rank = std::max<std::int64_t>(config.lora.rank, 1);
}

void check_serve_keys(const Config& config, Diagnostics& diagnostics) {
  const auto refuse = [&](const std::string& key, const std::string& problem) {
    diagnostics.refuse(config.place(key), key, problem);
  };
  const std::optional<bool> loopback = is_loopback(config.serve.host);
  if (!loopback) refuse("serve.host", "is not an IP address; give one of this machine's, or 0.0.0.0 for all");
  if (!loopback.value_or(true) && !config.serve.api_key_file && !diagnostics.refused("serve.api_key_file")) {
    refuse("serve.host", "can be reached from other machines, so it needs a key; set serve.api_key_file");
  }
}

std::optional<std::string> why_unused_in_server(const std::string& key, const Config& config) {
  if (config.kind != RunKind::serve) {
    return is_within(key, "serve") ? std::optional<std::string>("only troupe serve reads it") : std::nullopt;
  }
  static constexpr std::array read = {"serve",           "cluster",    "run.dir",          "run.kind",
                                      "run.seed",        "run.device", "run.dtype",        "run.threads",
                                      "run.tensorboard", "model.path", "model.lora.alpha", "generator"};
  static constexpr std::array read_of_trainer = {"path",
                                                 "engine",
                                                 "options",
                                                 "workers",
                                                 "tensor_parallel",
                                                 "offload",
                                                 "micro_batch_tokens",
                                                 "recompute_activations",
                                                 "balance_coef"};
  if (key == "generator.quantization" || key == "cluster.weight_dtype") return "a server samples from exact weights";
  if (std::ranges::any_of(read, [&](const char* section) { return is_within(key, section); })) return std::nullopt;
  if (is_within(key, "critic") && !config.has_critic()) {
    return "critics are on the policy's workers; critic.workers gives them their own";
  }
  for (const std::string role : {"policy.", "critic."}) {
    if (std::ranges::any_of(read_of_trainer, [&](const char* name) { return is_within(key, role + name); }))
      return std::nullopt;
  }
  return "a server leaves this to its clients";
}

}  // namespace troupe
