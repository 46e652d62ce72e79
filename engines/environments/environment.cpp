#include "engines/environments/environment.h"

#include "engines/environments/calculator.h"
#include "engines/environments/command_environment.h"

namespace troupe {

Registry<Environment, EnvironmentSettings>& environments() {
  static Registry<Environment, EnvironmentSettings> registry(
      "environment", {{"calculator", make_calculator}, {"command", make_command_environment}});
  return registry;
}

}  // namespace troupe
