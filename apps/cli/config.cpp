#include "apps/cli/commands.h"
#include "apps/console/terminal.h"
#include "pipelines/config/render.h"
#include "pipelines/run_folder/launch_record.h"

namespace troupe {

int config_command(const ConfigArguments& arguments) {
  Diagnostics diagnostics;
  const Config config = arguments.resume
                            ? read_resumed_config(arguments.file, arguments.overrides, diagnostics)
                            : read_config(arguments.file, arguments.overrides, Purpose::train, diagnostics);
  diagnostics.report();
  print_result(render_config(config));
  return exit_status::done;
}

}  // namespace troupe
