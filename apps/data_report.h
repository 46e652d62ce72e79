#pragma once

#include <string>

namespace troupe {

struct DataSummary;
struct Prompt;

/// One line on a source, such as `data.train`: its rows, which are `things`, and their lengths.
std::string describe_data(const std::string& key, const DataSummary& summary, const char* things);

std::string describe_first(const Prompt& prompt);

}  // namespace troupe
