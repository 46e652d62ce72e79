// constant_answer CONFIG: prints the commonest label of the held-out prompts and its share of them, which is the
// accuracy that a model could reach without reading its prompt.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <iostream>
#include <map>

#include "pipelines/run_plan.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: constant_answer CONFIG\n";
    return 2;
  }
  troupe::Findings findings;
  const troupe::RunPlan plan = troupe::plan_run(argv[1], {}, troupe::Purpose::evaluate, findings);
  findings.report();

  const troupe::PromptSource& prompts = *plan.data.eval.at(0).prompts;
  std::map<std::string, double> shares;
  for (std::size_t row = 0; row < prompts.size(); ++row) {
    shares[prompts.at(row).label] += 1.0 / static_cast<double>(prompts.size());
  }
  const auto best = std::ranges::max_element(shares, {}, [](const auto& entry) { return entry.second; });
  std::cout << nlohmann::json{{"answer", best->first}, {"accuracy", best->second}} << '\n';
}
