#include "engines/data/json_rows.h"
#include "engines/data/row.h"
#include "engines/text/unicode/utf8.h"
#include "tests/fuzz/fuzzer.h"

void troupe::fuzz(std::string_view input) {
  TextStream text(string_source(std::string(input)));
  read_json_rows(text, [](const RawRow& raw) {
    const Row row(raw.json);
    expect(is_valid_utf8(row.text_of("label") + row.text_of("a.0.b") + row.require("prompt", "").dump()),
           "fields are UTF-8");
  });
}
