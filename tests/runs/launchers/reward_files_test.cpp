#include "tests/runs/launchers/multi_host_run.h"

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;

/// Gives an exported policy a classifier's head, in a shard of its own.
void make_classifier(const fs::path& policy, const fs::path& judge) {
  fs::create_directories(judge);
  fs::copy(policy, judge);
  Json config = Json::parse(read_file(judge / "config.json"));
  config.update({{"architectures", {"LlamaForSequenceClassification"}}, {"num_labels", 1}});
  write_file(judge / "config.json", config.dump());

  const std::size_t width = config["hidden_size"];
  const std::string header =
      Json{{"score.weight", {{"dtype", "F32"}, {"shape", {1, width}}, {"data_offsets", {0, 4 * width}}}}}.dump();
  const std::string header_size = static_cast<char>(header.size()) + std::string(7, '\0');
  write_file(judge / "head.safetensors", header_size + header + std::string(4 * width, '\x3f'));  // Each is 0.75.
  fs::rename(judge / "model.safetensors", judge / "body.safetensors");
  write_file(judge / "model.safetensors.index.json",
             R"({"weight_map": {"model.norm.weight": "body.safetensors", "score.weight": "head.safetensors"}})");
}

TEST_CASE_METHOD(MultiHostRun, "ssh: a script and reward models work on a host that shares no files") {
  use_own_files();
  const std::string commit(40, 'a');
  make_classifier(folder / "first/model", folder / "judge");
  make_classifier(folder / "first/model", folder / "hub/models--some--judge/snapshots" / commit);
  fs::create_directories(folder / "hub/models--some--judge/refs");
  write_file(folder / "hub/models--some--judge/refs/main", commit);
  fs::create_directories(folder / "tables");
  write_file(folder / "tables/reply", "{\"scores\": [2, 4]}\n");
  write_file(folder / "score", "#!/bin/sh\nwhile read -r _; do [ $(uname -n) = n2 ] && cat tables/reply; done\n");
  fs::permissions(folder / "score", fs::perms::owner_all);

  config.erase("reward");
  config["reward"]["kind"] = Json::parse(R"([{"kind": "command", "command": "./score", "files": "tables"},
      {"kind": "model", "path": "./judge"}, {"kind": "model", "name": "hub", "path": "some/judge@main"}])");
  config["cluster"].update({{"launcher", "ssh"},
                            {"ssh_options", hosts.start_sshd()},
                            {"pools", {{"far", {{"hosts", {"n2"}}}}}},
                            {"place", {{"policy", "far"}, {"generator", "far"}, {"reward", "far"}}}});
  start("env HF_HUB_CACHE=" + shell_word(folder / "hub"));
  REQUIRE(finish().status == 0);
  const Json step = rows("run/metrics.jsonl").back();
  CHECK(step.at("reward/command") == 3.0);
  CHECK(step.at("reward/model") != 0.0);
  CHECK(step.at("reward/model") == step.at("reward/hub"));
}

}  // namespace
}  // namespace troupe::testing
