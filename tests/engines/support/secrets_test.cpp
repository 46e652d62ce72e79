#include "engines/support/secrets.h"

#include <catch2/catch_test_macros.hpp>

namespace troupe {

TEST_CASE("a URL is shown without its user information and query") {
  CHECK(shown_url("https://me:pw@grader.test:8443/a/b?key=k&x=1") == "https://***@grader.test:8443/a/b?***");
  CHECK(shown_url("me:pw@grader.test/score#k") == "***@grader.test/score#***");
  CHECK(shown_url("http://me:p@w@grader.test") == "http://***@grader.test");
  CHECK(shown_url("http://me:p/w?#@grader.test/a") == "http://***@grader.test/a");
  CHECK(shown_url("grader.test/a?next=http://b") == "grader.test/a?***");
  for (const char* plain :
       {"http://[::1]:80/a@b", "https://hub.test:8080/owner/name@main", "tinker://a:train:0/weights/b"}) {
    CHECK(shown_url(plain) == plain);
  }
}

TEST_CASE("URLs are masked in any text, and masking twice changes nothing") {
  const std::string masked = mask_secrets("POST 'http://a:b@one.test/x?k=v': failed; see https://two.test/?q=1.");
  CHECK(masked == "POST 'http://***@one.test/x?***': failed; see https://two.test/?***.");
  CHECK(mask_secrets(masked) == masked);
  CHECK(mask_secrets("ends in ://") == "ends in ://");
}

TEST_CASE("a registered secret is masked in the forms in which it comes back") {
  register_secret("first-overlap");
  register_secret("overlap-second");
  register_secret("a\"quoted/one\nits-second-line");
  register_secret("short");
  CHECK(mask_secrets("<first-overlap-second> short") == "<***> short");
  CHECK(mask_secrets(R"("a\"quoted\/one" its-second-line)") == R"("***" ***)");

  register_url_secrets("http://Aladdin:open%20sesame@grader.test/score?signature=made%2Bup&key=abc&v=2");
  CHECK(mask_secrets("Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==, or open sesame") == "Basic ***==, or ***");
  CHECK(mask_secrets("no /score?signature=made%2Bup&key=abc&v=2 for made+up") == "no /score?***&***&v=2 for ***");
}

TEST_CASE("the values of variables and commands are secrets, and their paths and plain words are not") {
  register_variable_secrets("NCCL_DEBUG", "WARN");
  register_variable_secrets("HF_HOME", "/data/hub-cache");
  register_variable_secrets("ANYTHING", "some-long-value");
  register_variable_secrets("AWS_SECRET_ACCESS_KEY", "/starts+like/a/path");
  CHECK(mask_secrets("WARN /data/hub-cache some-long-value /starts+like/a/path") == "WARN /data/hub-cache *** ***");

  register_command_secrets(
      "source ~/env.sh; conda activate training && export K='two words here' PATH=/opt/tools/bin\n"
      "hf auth login --token hf_madeup; wandb login wandb-made-up; curl -H 'Authorization: Bearer abcdefg'\n"
      "use 0123456789abcdef0123 --password=hunter2 --queue=the-long-one");
  const std::string plain = "~/env.sh activate training /opt/tools/bin --token the-long-one";
  CHECK(mask_secrets(plain) == plain);
  CHECK(mask_secrets("two words here|hf_madeup|wandb-made-up|abcdefg|0123456789abcdef0123|hunter2") ==
        "***|***|***|***|***|***");
}

TEST_CASE("the model still reads ordinary text that a setting happens to hold") {
  register_variable_secrets("WANDB_MODE", "disabled");
  register_variable_secrets("DB_PASSWORD", "swordfish");
  register_variable_secrets("UNNAMED", "sk-made-up-1");
  register_command_secrets("'--stop_token=</answer>' --api-key=made-up-2");
  const std::string text = "disabled </answer> swordfish sk-made-up-1 made-up-2";
  CHECK(mask_for_model(text) == "disabled </answer> *** *** ***");
  CHECK(mask_secrets(text) == "*** *** *** *** ***");
  register_command_secrets("--password tunafish --api_key=catfish");
  CHECK(mask_for_model("tunafish catfish") == "*** ***");
}

}  // namespace troupe
