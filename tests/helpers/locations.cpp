#include "tests/helpers/locations.h"

namespace troupe::testing {

std::filesystem::path source_dir() {
  return TROUPE_SOURCE_DIR;
}

std::filesystem::path build_dir() {
  return TROUPE_BUILD_DIR;
}

}  // namespace troupe::testing
