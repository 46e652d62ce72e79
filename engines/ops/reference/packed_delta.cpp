#include <ATen/ops/cat.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/reference/reference_delta.h"

namespace troupe::reference {

DeltaLevels::DeltaLevels(const RunTree& tree, Index conv_taps, at::Device device) {
  struct Member {
    Index run;
    Index parent;
  };
  std::vector<Member> members;
  members.reserve(tree.roots.size());
  for (const Index root : tree.roots) members.push_back({.run = root, .parent = root == 0 && tree.continues ? 1 : 0});
  std::vector<Index> row_places(tree.runs.back().first_row + tree.runs.back().rows);
  Index next_place = 0;
  while (!members.empty()) {
    std::ranges::stable_sort(members, std::greater(), [&](const Member& one) { return tree.runs[one.run].rows; });
    std::vector<RunTree::Run> runs;
    std::vector<Index> parents;
    std::vector<Member> children;
    for (const Member& member : members) {
      const Index place = std::ssize(runs);
      const RunTree::Run& run = runs.emplace_back(tree.runs[member.run]);
      parents.push_back(member.parent);
      for (const Index child : run.children) children.push_back({.run = child, .parent = place});
      for (Index row = 0; row < run.rows; ++row) row_places[run.first_row + row] = next_place++;
      if (member.run + 1 < std::ssize(tree.runs)) continue;
      last_level = levels.size();
      last_place = place;
    }
    levels.push_back({.chunks = {runs, conv_taps, device}, .parents = to_tensor(parents, device)});
    members = std::move(children);
  }
  places = to_tensor(row_places, device);
}

DeltaOutput packed_delta(const DeltaInput& input, const std::shared_ptr<const DeltaLevels>& plan,
                         const DeltaState& before) {
  const auto compute = [input, plan](const Tensors& given) {
    DeltaInput own = input;
    own.qkv = given[0];
    own.gates = given[1];
    DeltaStates states = DeltaStates::zeros(1, own.shape, own.qkv.device());
    if (given.size() > 2) states = {at::cat({states.inputs, given[2]}), at::cat({states.matrices, given[3]})};
    Tensors outputs;
    DeltaStates last;
    for (const DeltaLevels::Level& level : plan->levels) {
      states = states.select(level.parents);
      outputs.push_back(delta_chunks(own, level.chunks, states));
      if (&level == &plan->levels[plan->last_level]) last = states;
    }
    return Tensors{at::cat(outputs).index_select(0, plan->places), last.inputs.narrow(0, plan->last_place, 1).clone(),
                   last.matrices.narrow(0, plan->last_place, 1).clone()};
  };
  Tensors inputs{input.qkv, input.gates};
  inputs.insert(inputs.end(), before.begin(), before.end());
  const Tensors results = recomputed(inputs, compute);
  return {.values = results[0], .state = {results[1], results[2]}};
}

}  // namespace troupe::reference
