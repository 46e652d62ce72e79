// held_out_rows CONFIG: prints the config's first evaluation source as JSON Lines, for the benchmark to count its
// labels.

#include <nlohmann/json.hpp>

#include <iostream>

#include "pipelines/plan/run_plan.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: held_out_rows CONFIG\n";
    return 2;
  }
  troupe::Diagnostics diagnostics;
  const troupe::RunPlan plan = troupe::plan_run(argv[1], {}, troupe::Purpose::evaluate, diagnostics);
  diagnostics.report();

  const troupe::PromptSource& prompts = *plan.data.eval.at(0).prompts;
  for (std::size_t row = 0; row < prompts.size(); ++row) {
    const troupe::Prompt prompt = prompts.at(row);
    std::cout << nlohmann::json{{"prompt", prompt.text}, {"label", prompt.label}} << '\n';
  }
}
