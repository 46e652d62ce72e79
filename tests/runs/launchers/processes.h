#pragma once

#include <fstream>
#include <string>

#include "tests/helpers/program.h"

namespace troupe::testing {

/// Text that a shell, ssh or Slurm would interpret unless it is quoted.
inline const std::string awkward_text = "it's $(echo x) `echo y` \"$HOME\" \\n * ; & # %j !! Á\n-second line ";

/// Empty once the process is gone.
inline std::string process_file(pid_t pid, const std::string& name) {
  std::string content;
  std::ifstream file("/proc/" + std::to_string(pid) + "/" + name);
  for (std::string line; std::getline(file, line);) content += line + "\n";
  return content;
}

/// The process's state, such as S or T; 0 once it is dead.
inline char process_state(pid_t pid) {
  const std::string status = process_file(pid, "stat");
  const char state = status.empty() ? 'Z' : status.at(status.rfind(')') + 2);
  return state == 'Z' || state == 'X' ? '\0' : state;
}

/// Whether `text` is on the process's command line or in its environment.
inline bool shows(pid_t pid, const std::string& text) {
  return (process_file(pid, "cmdline") + process_file(pid, "environ")).find(text) != std::string::npos;
}

}  // namespace troupe::testing
