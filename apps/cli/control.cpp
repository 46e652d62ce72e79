#include <stdexcept>

#include "apps/cli/run_argument.h"
#include "apps/console/terminal.h"
#include "apps/console/typed_input.h"

namespace troupe {
namespace {

int control(const Arguments& arguments) {
  const Command command = parse_command(arguments.at("COMMAND"), optional_argument(arguments, "VALUE"));
  const CommandReply reply = open_run(arguments).command(command);
  if (!reply.accepted) throw std::runtime_error(reply.text);
  print_result(reply.text + "\n");
  return 0;
}

}  // namespace

Subcommand control_subcommand() {
  return {
      .name = "control",
      .help = "Steer a live run",
      .footer = "It returns once the run has taken the command. Commands are recorded in the run's orders.jsonl.",
      .parameters = {run_parameter(),
                     {.name = "COMMAND", .help = "pause, resume, checkpoint, evaluate, lr or stop", .required = true},
                     {.name = "VALUE", .help = "For lr, the policy's rate; for checkpoint, a name that keeps it"},
                     keys_parameter()},
      .run = control};
}

}  // namespace troupe
