#include "tests/helpers/program.h"

namespace troupe::testing {
namespace {

/// Every made-up secret contains this text, so that one search finds any of them.
constexpr const char* secret_mark = "s3cret";

/// The files under `folder` that hold a secret, and that users other than their owner can read.
Texts leaking_files(const std::filesystem::path& folder) {
  using std::filesystem::perms;
  Texts names;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    const bool is_shared = (entry.status().permissions() & (perms::group_read | perms::others_read)) != perms::none;
    if (entry.is_regular_file() && is_shared && read_file(entry).find(secret_mark) != std::string::npos) {
      names.push_back(entry.path());
    }
  }
  return names;
}

TEST_CASE_METHOD(ProgramFixture, "secrets that a child repeats reach no shared file, no message and no process list") {
  write_file(folder / "score.sh", R"(
    cat /proc/$(cat pid)/cmdline >arguments
    while read -r _; do
      echo "$PLAIN $FROM_SETUP $OUTER_API_KEY http://me:s3cret@grader.test/?key=s3cret" >&2
      [ -e scored ] && exit 3
      : >scored; echo '{"scores": [0, 1]}'
    done)");
  const Texts arguments =
      tiny({"reward.kind=command", "reward.command=sh score.sh", "reward.concurrency=1", "reward.retries=0",
            "rollout.prompts_per_step=1", "rollout.samples_per_prompt=2", "data.eval=null", "cluster.launcher=local",
            "cluster.max_restarts=0", "cluster.env={PLAIN: s3cret-in-env}",
            "cluster.setup=export FROM_SETUP=s3cret-in-setup; echo $PLAIN"});
  const Result result =
      Process(folder.path(), arguments, "umask 022; echo $$ >pid; export OUTER_API_KEY=s3cret-inherited").finish();
  CHECK(result.status == 1);
  CHECK_THAT(read_file(folder / "run/logs/reward-0.log"), ContainsSubstring("*** *** *** http://***@grader.test/?***"));
  CHECK_THAT(result.out + result.err, !ContainsSubstring(secret_mark));
  CHECK_THAT(read_file(folder / "arguments"), ContainsSubstring("cluster.env=***") && !ContainsSubstring(secret_mark));
  CHECK(leaking_files(folder / "run").empty());
}

TEST_CASE_METHOD(ProgramFixture, "a mistake in a setting that holds a secret is reported without it") {
  for (const char* mistake :
       {"cluster.env={KEY: s3cret-value", "cluster.env=KEY=s3cret-value", "cluster.evn={KEY: s3cret-value}",
        "cluster.env={KEY: [s3cret-value]}", "reward.url=htp://me:s3cret-value@grader.test",
        "reward.url=me:s3cret-value@grader.test"}) {
    const Result result = troupe({"check", tiny_config, "reward.kind=http", mistake});
    CAPTURE(mistake);
    CHECK(result.status == 2);
    CHECK_THAT(result.out + result.err, !ContainsSubstring(secret_mark));
  }
}

TEST_CASE_METHOD(ProgramFixture, "a logged message can neither control the terminal nor forge a log line") {
  write_file(folder / "score.sh", R"(
    while read -r _; do
      printf '\033]0;title\007\rerror: forged\n' >&2
      printf '%s\n' '{"error": "one\n[2000-01-01 00:00:00.000] [info] forged\nerror: forged \u009b"}'
    done)");
  const Result result = troupe(tiny({"reward.kind=command", "reward.command=sh score.sh", "reward.retries=0"}));
  REQUIRE(result.status == 1);
  for (const std::string& log : {result.err, read_file(folder / "run/logs/troupe.log")}) {
    CHECK_THAT(log, ContainsSubstring("\\u001b]0;title\\u0007") && ContainsSubstring("forged"));
    for (const char* raw : {"\x1b", "\r", "\u009b", "\n[2000", "\nerror: forged"})
      CHECK(log.find(raw) == std::string::npos);
  }
}

TEST_CASE_METHOD(ProgramFixture, "samples.jsonl escapes what JSON would leave raw, and reads back the same") {
  write_file(folder / "rows.jsonl", R"({"prompt": "1", "label": "2\u009b\u007f"})"
                                    "\n");
  succeed(tiny(
      {"data.train=rows.jsonl", "data.eval=null", "reward.kind=length", "rollout.prompts_per_step=1", "run.steps=1"}));
  CHECK(read_file(folder / "run/samples.jsonl").find_first_of("\x9b\x7f") == std::string::npos);
  CHECK(rows("run/samples.jsonl").front()["label"] == "2\u009b\x7f");
}

}  // namespace
}  // namespace troupe::testing
