#include "engines/data/row.h"
#include "engines/data/table_rows.h"
#include "engines/text/unicode/utf8.h"
#include "tests/fuzz/fuzzer.h"

void troupe::fuzz(std::string_view input) {
  TextStream text(string_source(std::string(input)));
  read_table_rows(text, ',', {}, [](const RawRow& row) {
    expect(!is_valid_utf8(row.json) || Row::Json::accept(row.json), "a row of text is valid JSON");
  });
}
