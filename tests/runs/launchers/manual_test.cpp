#include <sstream>

#include "tests/runs/launchers/multi_host_run.h"

namespace troupe::testing {
namespace {

TEST_CASE_METHOD(MultiHostRun, "manual: the printed commands make a run, given only the keys") {
  use_own_files();
  config["cluster"] = {{"launcher", "manual"},
                       {"silence_timeout_seconds", 120},
                       {"pools", {{"one", {{"hosts", {"n1"}}}}, {"two", {{"hosts", {"n2"}}}}}},
                       {"place", {{"policy", "one"}, {"generator", "two"}}},
                       {"colocate", {"generator", "reward", "broadcaster"}}};
  start();
  wait_for([&] { return std::ranges::count(controller->out(), '\n') == 2; });
  check_keys_are_private();

  std::istringstream commands(controller->out());
  for (std::string command; std::getline(commands, command);) {
    REQUIRE_THAT(command, ContainsSubstring(" node --controller 192.0.2.1:") && ContainsSubstring(" # on n"));
    const std::string host = command.substr(command.rfind(' ') + 1);
    std::filesystem::copy_file(run_file("keys.json"), hosts.shared / host);
    hosts.run(host, "install -D -m 600 " + shell_word(hosts.shared / host) + " " + shell_word(run_file("keys.json")));
    hosts.start_daemon(host, "node", "sh -c " + shell_word(command));
  }
  REQUIRE(finish().status == 0);
  CHECK(steps_done() == 5);
  check_steps_in_order();
  wait_until_nothing_is_left();
  CHECK_THAT(read_file(hosts.shared / "n2-node.log"),
             ContainsSubstring("reward 0 is ready") && !ContainsSubstring("error"));
}

}  // namespace
}  // namespace troupe::testing
