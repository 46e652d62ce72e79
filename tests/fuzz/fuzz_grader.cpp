#include "engines/rewards/math/final_answer.h"
#include "engines/rewards/math/grader.h"
#include "tests/fuzz/fuzzer.h"

/// The first line is a label, and the rest is a response.
void troupe::fuzz(std::string_view input) {
  const std::string_view label = input.substr(0, input.find('\n'));
  const std::string_view response = after_thinking("", input.substr(label.size()));
  if (math::label_problem(label)) return;
  for (const std::string_view answer :
       {marked_answer(response), last_number(response), first_hashed_number(response)}) {
    expect(answer.size() <= response.size(), "an answer is part of its response");
    if (!answer.empty()) math::matches(answer, label);
  }
}
