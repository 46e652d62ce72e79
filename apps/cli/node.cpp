#include <charconv>
#include <iostream>

#include "apps/cli/signals.h"
#include "apps/cli/subcommands.h"
#include "engines/support/error.h"
#include "engines/support/files.h"
#include "pipelines/deploy/node_process.h"

namespace troupe {
namespace {

RunKeys read_keys(const std::string& file) {
  if (file != "-") return RunKeys::parse(read_file(file));
  std::string line;
  std::getline(std::cin, line);
  return RunKeys::parse(line);
}

int node_command(const Arguments& arguments) {
  NodeSettings settings{.controller = arguments.at("--controller")};
  const auto name = arguments.find("--name");
  const auto role = arguments.find("--role");
  if ((name == arguments.end()) == (role == arguments.end())) {
    throw InputError("give either --name, as the launcher printed it, or --role generator");
  }
  if (role != arguments.end() && role->second != "generator") {
    throw InputError("--role: got '" + role->second + "'; only a generator can be added to a live run");
  }
  if (name != arguments.end()) settings.name = name->second;
  if (const auto launch = arguments.find("--launch"); launch != arguments.end()) {
    const char* end = launch->second.data() + launch->second.size();
    if (std::from_chars(launch->second.data(), end, settings.launch).ptr != end)
      throw InputError("--launch: give a number");
  }
  if (const auto keys = arguments.find("--keys"); keys != arguments.end()) settings.keys = read_keys(keys->second);
  // A generator that a user added has nothing to save, so it does not catch signals and exits at once.
  std::optional<StopOnSignal> stop;
  if (!settings.name.empty()) settings.catch_signals = [&stop] { return stop.emplace().token(); };
  run_node(settings);
}

}  // namespace

Subcommand node_subcommand() {
  return {.name = "node",
          .help = "Be one process of a cluster, or add a generator to a live run",
          .footer = "It gets its config and files from the controller, and exits when the run ends.",
          .parameters = {{.name = "--controller", .help = "ADDRESS:PORT, from the run's log", .required = true},
                         {.name = "--keys", .help = "The run's keys.json, or - for standard input"},
                         {.name = "--role", .help = "generator, to add one"},
                         {.name = "--name", .help = "A node of the run's placement, such as policy-0"},
                         {.name = "--launch", .help = "Set by the launcher"}},
          .run = node_command};
}

}  // namespace troupe
