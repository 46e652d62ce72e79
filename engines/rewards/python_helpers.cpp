#include "engines/rewards/python_helpers.h"

#include <cstdlib>
#include <fstream>
#include <string>
#include <system_error>

namespace troupe {

PythonHelperFolder::PythonHelperFolder() {
  std::error_code error;
  std::string pattern = std::filesystem::temp_directory_path(error) / "troupe-python-XXXXXX";
  if (error || ::mkdtemp(pattern.data()) == nullptr) return;
  path_ = std::filesystem::absolute(pattern);
  for (const EmbeddedFile& file : python_helpers()) std::ofstream(path_ / file.name) << file.text;
}

PythonHelperFolder::~PythonHelperFolder() {
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
}

}  // namespace troupe
