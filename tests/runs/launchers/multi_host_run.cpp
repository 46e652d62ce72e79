#include "tests/runs/launchers/multi_host_run.h"

#include <csignal>

#include "engines/network/run_keys.h"

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

std::string content_or_nothing(const fs::path& file) {
  return fs::exists(file) ? read_file(file) : "";
}

}  // namespace

MultiHostRun::MultiHostRun(const std::string& also_sees_files)
    : config{{"extends", tiny_config},
             {"run", {{"dir", "run"}, {"steps", 5}, {"threads", 1}}},
             {"cluster", {{"join_timeout_seconds", 120}, {"silence_timeout_seconds", 120}}}} {
  for (const std::string host : {"n1", "n2"}) {
    if (host != also_sees_files) hosts.hide(host, folder.path());
  }
}

void MultiHostRun::use_own_files() {
  succeed(tiny({"run.dir=first", "run.steps=1"}));
  std::string prompts;
  for (int digit = 0; digit < 9; ++digit)
    prompts += Json{{"prompt", std::to_string(digit)}, {"label", digit + 1}}.dump() + "\n";
  write_file(folder / "prompts.jsonl", prompts);
  config["model"]["path"] = "./first/model";
  config["data"] = {{"train", "prompts.jsonl"}, {"eval", nullptr}};

  write_file(folder / "score.sh", "while read -r _; do cat scores.json || exit; done\n");
  write_file(folder / "scores.json", "{\"scores\": [0.25, 0.5]}\n");
  config["reward"] = {{"kind", "command"}, {"command", "sh score.sh"}, {"files", {"scores.json"}}};
  config["rollout"]["samples_per_prompt"] = 2;
}

void MultiHostRun::start(const std::string& wrapper) {
  write_file(folder / "run.yaml", config.dump());
  controller.emplace(folder.path(), Texts{"train", "run.yaml"}, hosts.enter("head", wrapper));
}

Result MultiHostRun::finish() {
  Result result = controller->finish();
  UNSCOPED_INFO(result.err);
  return result;
}

Result MultiHostRun::on_head(const Texts& arguments) const {
  Result result = Process(folder.path(), arguments, hosts.enter("head")).finish();
  INFO(result.err);
  REQUIRE(result.status == 0);
  return result;
}

fs::path MultiHostRun::run_file(const std::string& name) const {
  return folder / config["run"]["dir"].get<std::string>() / name;
}

std::string MultiHostRun::log(const std::string& name) const {
  return content_or_nothing(run_file("logs/" + name + ".log"));
}

std::int64_t MultiHostRun::steps_done() const {
  return std::ranges::count(content_or_nothing(run_file("metrics.jsonl")), '\n');
}

void MultiHostRun::wait_for(const std::function<bool()>& condition) const {
  wait_until([&] {
    ::usleep(50'000);
    if (condition()) return true;
    const std::string said = "\n" + controller->err() + log("slurm");
    if (said.find("\nerror: ") != std::string::npos) FAIL(said);
    return false;
  });
}

void MultiHostRun::wait_for_more_steps(std::int64_t count) const {
  const std::int64_t goal = steps_done() + count;
  wait_for([&] { return steps_done() >= goal; });
}

std::vector<pid_t> MultiHostRun::nodes(const std::string& host) const {
  std::vector<pid_t> pids = hosts.processes(host);
  std::erase_if(pids, [](pid_t pid) { return !shows(pid, "\0node\0--controller\0"s); });
  return pids;
}

void MultiHostRun::wait_until_nothing_is_left() const {
  for (const std::string& host : Hosts::names) {
    wait_until([&] {
      return nodes(host).empty() &&
             std::ranges::none_of(hosts.processes(host), [](pid_t pid) { return shows(pid, script_reader); });
    });
  }
}

void MultiHostRun::check_steps_in_order() const {
  std::int64_t step = 0;
  for (const Json& metrics : parse_lines(read_file(run_file("metrics.jsonl")))) REQUIRE(metrics["step"] == ++step);
  CHECK(fs::exists(run_file("model/model.safetensors")));
}

void MultiHostRun::check_keys_are_private() const {
  CHECK(fs::status(run_file("keys.json")).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  const std::string secret = RunKeys::parse(read_file(run_file("keys.json"))).curve_secret;
  for (const std::string& host : Hosts::names) {
    for (const pid_t pid : hosts.processes(host)) CHECK_FALSE(shows(pid, secret));
  }
  for (const fs::path& file : fs::directory_iterator(run_file("logs"))) {
    CHECK_THAT(read_file(file), !ContainsSubstring(secret));
  }
}

void MultiHostRun::check_text_and_sudden_death(const std::string& host, const std::string& wrapper) {
  const fs::path program = hosts.shared / awkward_text;
  fs::copy_file(build_dir() / "troupe", program);
  config["run"]["steps"] = 1'000'000;
  config["run"]["dir"] = awkward_text;
  config["cluster"]["env"] = {{"VALUE", awkward_text}};
  config["cluster"]["setup"] = "cat # It must not get the keys.\nexport FROM_SETUP=\"$VALUE\"";
  start(fmt::format(R"({} sh -c 'echo $$ >pid; shift; exec "$0" "$@"' {})", wrapper, shell_word(program)));
  wait_for_more_steps(2);
  check_keys_are_private();

  const std::vector<pid_t> pids = nodes(host);
  REQUIRE_FALSE(pids.empty());
  for (const pid_t pid : pids) {
    CHECK(fs::read_symlink(fmt::format("/proc/{}/exe", pid)) == program);
    CHECK(shows(pid, "VALUE=" + awkward_text + '\0'));
    CHECK(shows(pid, "FROM_SETUP=" + awkward_text + '\0'));
    ::kill(pid, SIGSTOP);
  }
  ::kill(std::stoi(read_file(folder / "pid")), SIGKILL);
  wait_until_nothing_is_left();
}

}  // namespace troupe::testing
