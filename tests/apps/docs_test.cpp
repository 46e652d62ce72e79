#include <catch2/catch_test_macros.hpp>

#include <cstdlib>

#include "engines/support/files.h"
#include "pipelines/config/render.h"
#include "tests/helpers/locations.h"

namespace troupe::testing {
namespace {

// Not among the pipelines' tests, because those add to the registries, whose names the tables list.
TEST_CASE("docs/configuration.md lists the keys as they are") {
  const std::filesystem::path page = source_dir() / "docs/configuration.md";
  const std::string heading = "\n## Keys\n";
  const std::string text = read_file(page);
  const std::string expected = text.substr(0, text.find(heading)) + heading + render_key_tables();
  if (std::getenv("TROUPE_UPDATE_DOCS") != nullptr) write_file(page, expected);
  INFO("run this test with TROUPE_UPDATE_DOCS=1 to rewrite the page");
  CHECK(read_file(page) == expected);
}

}  // namespace
}  // namespace troupe::testing
