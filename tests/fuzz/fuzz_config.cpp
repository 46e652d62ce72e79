#include "pipelines/config/encoding.h"
#include "pipelines/config/yaml.h"
#include "tests/fuzz/fuzzer.h"

void troupe::fuzz(std::string_view input) {
  const YamlValue root = parse_yaml(decode_text(input));
  expect(root.kind != YamlValue::Kind::map || root.items.size() % 2 == 0, "each key has a value");
}
