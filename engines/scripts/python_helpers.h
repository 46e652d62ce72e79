#pragma once

#include <span>
#include <string_view>

#include "engines/scripts/scripts.h"

namespace troupe {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

/// python/*.py and scripts/follow_wandb.py, which the build puts into the program.
std::span<const EmbeddedFile> python_helpers();

/// A zip archive for a child's PYTHONPATH. It holds those files, and has Python read `scripts` in place of what is now
/// at their paths. It exists only in this process's memory, so even a killed run leaves nothing behind.
class PythonArchive {
 public:
  /// Throws std::system_error.
  explicit PythonArchive(const Scripts& scripts);
  ~PythonArchive();
  PythonArchive(const PythonArchive&) = delete;
  PythonArchive& operator=(const PythonArchive&) = delete;

  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  int descriptor_ = -1;
};

}  // namespace troupe
