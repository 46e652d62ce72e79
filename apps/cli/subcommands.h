#pragma once

#include <map>
#include <string>
#include <vector>

namespace troupe {

struct Parameter {
  std::string name;  ///< `--option`, or `POSITIONAL`.
  std::string help;
  bool required = false;
  bool is_flag = false;
  bool repeats = false;  ///< It takes any number of values.
};

/// The parameters that were given, by name. A flag's value is empty.
struct Arguments : std::map<std::string, std::string> {
  std::vector<std::string> repeated;  ///< The values of the one parameter that repeats.
};

/// A command whose arguments are all text. `run` behaves as the commands in commands.h do.
struct Subcommand {
  std::string name;
  std::string help;
  std::string footer;
  std::vector<Parameter> parameters;
  int (*run)(const Arguments&) = nullptr;
};

Subcommand doctor_subcommand();
Subcommand grade_subcommand();
Subcommand node_subcommand();
Subcommand console_subcommand();
Subcommand status_subcommand();
Subcommand control_subcommand();

}  // namespace troupe
