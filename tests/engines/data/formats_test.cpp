#include <zlib.h>

#include <filesystem>
#include <random>

#include "engines/data/raw_row.h"
#include "engines/data/table_rows.h"
#include "engines/text/unicode/utf8.h"
#include "tests/engines/data/data_fixture.h"

namespace troupe {
namespace {

using namespace std::string_literals;

std::string listed(const LoadedPrompts& loaded) {
  std::string text;
  for (std::size_t i = 0; i < loaded.prompts->size(); ++i) {
    text += loaded.prompts->at(i).text + "=" + loaded.prompts->at(i).label + "|";
  }
  return text;
}

void write_gzip(const std::string& path, const std::string& content) {
  gzFile file = gzopen(path.c_str(), "wb");
  gzwrite(file, content.data(), static_cast<unsigned>(content.size()));
  gzclose(file);
}

TEST_CASE_METHOD(Data, "every way of saving a table gives the same prompts") {
  const std::string rows = "\"a, \"\"b\"\";\nc\",0\nd,9007199254740993\n";
  const auto [name, content] = GENERATE_REF(table<std::string, std::string>({
      {"a.csv", "prompt,label\n" + rows},
      {"a.txt", "\xef\xbb\xbf Prompt ,LABEL\n\n,\n" + rows + "\n\n"},
      {"a.csv", "Sums, hard ones\nExported today\n\nprompt,label\n" + rows},
      {"a.csv", "sep=;\r\nprompt;label\r\n\"a, \"\"b\"\";\r\nc\";0\r\nd;9007199254740993"},
      {"a.csv", "prompt, label\r\"a, \"\"b\"\";\rc\", 0\rd, \"9007199254740993\"\r"},
      {"a.tsv", "\tlabel\tprompt\t\n1\t0\t\"a, \"\"b\"\";\nc\"\t\n2\t9007199254740993\td\t\n"},
      {"a.json", R"( [{"prompt": "a, \"b\";\nc", "label": 0}, {"prompt": "d", "label": 9007199254740993, "x": "]"}])"},
      {"a.json",
       "{\n\"prompt\": \"a, \\\"b\\\";\\nc\",\n\"label\": 0\n}\n{\"prompt\": \"d\",\n\"label\": 9007199254740993}"},
  }));
  const std::string expected = "a, \"b\";\nc=0|d=9007199254740993|";
  CHECK(listed(load(content, name)) == expected);
  write_gzip(folder / (name + ".gz"), content);
  CHECK(listed(open(folder / (name + ".gz"))) == expected);
}

TEST_CASE_METHOD(Data, "quotes that are part of a cell's text stay") {
  CHECK(first("prompt\tlabel\n\"Hi\" is 5\" long\t1\n", "a.tsv").text == "\"Hi\" is 5\" long");
}

TEST_CASE_METHOD(Data, "a prompt template's fields show which line is the header") {
  settings.prompt_template = "{{ question }}";
  limits.label_problem = nullptr;
  CHECK(listed(load("Question\na; b\nc | d\n", "a.csv")) == "a; b=|c | d=|");
}

TEST_CASE_METHOD(Data, "what is ambiguous or broken gets a message that names the cause") {
  const auto [name, content, complaint] = GENERATE(table<std::string, std::string, std::string>({
      {"a.csv", "prompt,label\n\"a\nb\",1\nx, y,2\n", "a.csv:4: 3 cells under a header of 2"},
      {"a.csv", "prompt;label\na;1,5\n", "a.csv:2: the label 1,5 may have a decimal comma"},
      {"a.csv", "prompt,label\na,1\n\"b,2\n", "line 3 is never closed"},
      {"a.csv", "prompt,label\n\"a,1\n\"b\",2\n", "a.csv:2: text follows a closing quote on line 3"},
      {"a.csv", "prompt,label,label\na,1,2\n", "names 'label' twice"},
      {"a.csv", "prompt,label\ncaf\xe9,1\n", "a.csv:2: not UTF-8"},
      {"a.csv", "prompt,label\na,\n", "the label is null or empty"},
      {"a.csv", "Title\nquestion;answer\na;1\n", "the row's keys: question, answer"},
      {"a.csv", "prompt,label\n", "has no rows"},
      {"a.tsv", "prompt\tlabel\na\t1,234\nb\t1,5\n", "a.tsv:3: the label 1,5 may have a decimal comma"},
      {"a.csv", "prompt,label\ntotal,1\nb,2\nTotal,3\n\n", "a.csv:4: is a spreadsheet's row of totals"},
      {"a.csv", "prompt,label\na,1\nprompt,label\n", "a.csv:3: repeats the header"},
      {"a.csv", "```csv\nprompt,label\na,1\n```\n", "a.csv:4: is a Markdown fence"},
      {"a.tsv", "prompt\tlabel\n\"A dozen, he said\t12\nb\t2\nIs it 12\"\t3\n", "a.tsv:2: a quote here is closed only"},
      {"a.csv", "prompt,label\n\"A dozen,12\nIs it 12\",3\n", "a.csv:2: a quote here is closed only"},
      {"a.csv", "prompt,label\na,9.0072E+15\n", "a.csv:2: the label 9.0072E+15 seems rounded"},
      {"a.jsonl", R"({"prompt": "a", "label": 1.2345678901234568e+17})", "seems rounded"},
      {"a.jsonl", "{\0}\0"s, "UTF-16 without a byte-order mark"},
      {"a.jsonl", "PAR1....", "end its name with .parquet"},
      {"a.parquet", R"({"prompt": "a", "label": 1})", "Parquet"},
      {"a.arrow", "\xff\xff\xff\xff....", "Arrow"},
      {"a.json", "[{\"prompt\": \"a\", \"label\": 1},\n{}, {\"prompt\": \"a\", \"label\": 1}]",
       "a.json:2, row 2: no key"},
      {"a.json", R"([{"prompt": "a", "label": 1},)", "ends inside its JSON array, after row 1"},
      {"a.jsonl", "\x1f\x8b\x08\0\0\0\0\0\0\3"s, "damaged or cut short"},
      {"a.jsonl", "\xff\xfe\0\0{\0\0\0"s, "UTF-32"},
      {"a.jsonl", "\xff\xfe{", "damaged UTF-16"},
      {"a.xlsx", "PK\x03\x04", "save the sheet as CSV"},
      {"a.parquet", "version https://git-lfs", "git lfs pull"},
      {"a.parquet", "PAR1....", "Parquet"},
  }));
  CHECK_THROWS_WITH(load(content, name), ContainsSubstring(complaint));
}

TEST_CASE_METHOD(Data, "a constant in scientific notation is not taken for a rounded label") {
  CHECK(first("prompt,label\na,6.022e+23\n", "a.csv").label == "6.022e+23");
}

TEST_CASE_METHOD(Data, "no row is taken for the header, and the summary says what was found") {
  limits.label_problem = nullptr;
  const LoadedPrompts loaded = load("Sums\nprompt;kind;field\na;b;c\nprompt;text;label\nd;e;f\n", "a.csv");
  CHECK(listed(loaded) == "a=|prompt=|d=|");
  CHECK_THAT(
      loaded.summary.formats.at(0),
      ContainsSubstring(R"(a.csv: CSV, separated by ';', with the header on line 2: "prompt", "kind", "field")"));
  CHECK_THAT(load(good).summary.formats.at(0), ContainsSubstring("data.jsonl: JSON Lines"));
}

TEST_CASE_METHOD(Data, "two stars in a pattern stand for any number of folders") {
  for (const char* below : {"d/x/y", "d/.cache"}) std::filesystem::create_directories(folder / below);
  for (const char* name : {"d/a.jsonl", "d/x/b.jsonl", "d/x/y/c.jsonl", "d/.cache/d.jsonl"})
    write_file(folder / name, good);
  std::filesystem::create_directory_symlink("..", folder / "d/x/loop");
  for (const char* pattern : {"d/**/*.jsonl", "d/**.jsonl", "d/**", "**/*.jsonl"}) {
    CHECK(open(folder / pattern).summary.files == 3);
  }
  CHECK(open(folder / "d/**/y/*").summary.files == 1);
  CHECK_THROWS_WITH(open(folder / "d/a**"), ContainsSubstring("inside a name"));
  CHECK_THROWS_WITH(open(folder / "d"), ContainsSubstring("d/*.jsonl"));
}

TEST_CASE_METHOD(Data, "rows past a limit are refused") {
  std::string wide = R"({"prompt": "a")";
  for (std::size_t i = 0; i < max_row_keys; ++i) wide += ", \"k" + std::to_string(i) + "\": 0";
  CHECK_THROWS_WITH(load(wide + "}"), ContainsSubstring("more than 20000 keys"));
  CHECK_THROWS_WITH(load("prompt,label\n" + std::string(max_row_keys, ','), "a.csv"), ContainsSubstring("20000 cells"));
  CHECK_THROWS_WITH(load(good + std::string(max_row_bytes + 1, '{')), ContainsSubstring("line 2 is over 64 MiB"));
}

TEST_CASE_METHOD(Data, "several files and globs are read in order, and rows are numbered across them") {
  write_file(folder / "part-2.jsonl", R"({"prompt": "c", "label": 3})");
  write_file(folder / "part-1.csv", "prompt,label\nb,2");
  write_file(folder / "[odd].jsonl", good);
  const LoadedPrompts loaded = load_prompts({folder / "[odd].jsonl", folder / "part-*"}, settings, codec, limits);
  CHECK(listed(loaded) == "a=1|b=2|c=3|");
  CHECK(loaded.prompts->at(2).row == 2);
  CHECK(loaded.summary.files == 3);
  CHECK_THROWS_WITH(open(folder / "*.tsv"), ContainsSubstring("matches no file"));
  CHECK_THROWS_WITH(open(folder / "."), ContainsSubstring("is a folder"));
  CHECK_THROWS_WITH(open(folder / "absent.jsonl"), ContainsSubstring("absent.jsonl: cannot be read"));
  CHECK_THROWS_WITH(open("s3://bucket/a.jsonl"), ContainsSubstring("only hf://datasets/"));
  CHECK_THROWS_WITH(open("builtin:largest:test"), ContainsSubstring("choose NAME from: difference largest"));
}

TEST_CASE("random cells survive a CSV round trip, wherever the reads are split") {
  std::mt19937 random(1);  // NOLINT(*-msc51-cpp,*-random-generator-seed)
  const std::vector<std::string> fragments{"a", "é", "\"", ",", ";", "\t", "\n", " ", "\\", "\x01"};
  for (int trial = 0; trial < 200; ++trial) {
    const char separator = ",;\t"[trial % 3];
    std::vector<std::string> cells(1 + random() % 5, "x");
    std::string text = "prompt"s + separator + "label\r\n";
    for (std::string& cell : cells) {
      while (random() % 8 != 0) cell.insert(trial % 2 == 0 ? 0 : cell.size(), fragments[random() % fragments.size()]);
      text += '"' + replace_all(cell, "\"", "\"\"") + '"' + separator + "1\r\n";
    }
    TextStream stream([&, at = std::size_t{0}]() mutable {
      const std::string piece = text.substr(at, 1 + random() % 7);
      at += piece.size();
      return piece;
    });
    std::vector<std::string> found;
    read_table_rows(stream, ',', {},
                    [&](const RawRow& row) { found.push_back(nlohmann::json::parse(row.json)["prompt"]); });
    REQUIRE(found == cells);
  }
}

}  // namespace
}  // namespace troupe
