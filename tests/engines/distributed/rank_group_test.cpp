#include "engines/distributed/process_group.h"

#undef CHECK  // LibTorch has its own.

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "engines/distributed/collective_gate.h"
#include "engines/network/transfer_error.h"
#include "engines/support/interrupt.h"
#include "tests/engines/training/ranks.h"

namespace troupe::testing {
namespace {

/// Small whole numbers, which bf16 holds and sums exactly.
at::Tensor pattern(std::int64_t count, std::size_t rank) {
  return at::arange(count, at::kFloat).add(static_cast<double>(rank)).remainder(31);
}

using Groups = std::vector<std::shared_ptr<RankGroup>>;

/// Gloo stands in for NCCL, and floating-point tensors for those on a GPU.
DirectRoute stand_in() {
  return {.connect = connect_gloo, .carries = &at::Tensor::is_floating_point};
}

/// A rank for each letter, which names its device. Subgroups need the folder later.
Groups join_on(const std::string& devices, const DirectRoute& route, const TempFolder& folder,
               std::chrono::milliseconds timeout = std::chrono::minutes(1)) {
  const auto rendezvous = std::make_shared<FolderRendezvous>(folder.path());
  return on_each_rank(devices.size(), [&](std::int64_t rank) {
    return join_rank_group({.rank = rank,
                            .size = std::ssize(devices),
                            .rendezvous = rendezvous,
                            .device_timeout = timeout,
                            .device_identity = devices.substr(rank, 1)},
                           route);
  });
}

TEST_CASE("All-gather gives every rank all parts, in the output's type") {
  const TempFolder folder;
  const Groups groups = join_on("abc", GENERATE(false, true) ? stand_in() : DirectRoute(), folder);
  const std::int64_t count = GENERATE(0, 10, 400'002);
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  const auto wholes = on_each_rank(3, [&](std::size_t rank) {
    const at::Tensor whole = at::empty({6, count / 2}, type);
    groups[rank]->wait(groups[rank]->all_gather(pattern(count, rank).view({2, count / 2}), whole));
    return whole.view({3, count});
  });
  for (const at::Tensor& whole : wholes) {
    for (int rank = 0; rank < 3; ++rank) CHECK(whole[rank].equal(pattern(count, rank).to(type)));
  }
}

TEST_CASE("Reduce-scatter adds each rank's part of every rank's tensor") {
  const TempFolder folder;
  const Groups groups = join_on("abc", GENERATE(false, true) ? stand_in() : DirectRoute(), folder);
  const std::int64_t count = GENERATE(0, 10, 400'002);
  const at::ScalarType whole_type = GENERATE(at::kFloat, at::kBFloat16);
  const at::ScalarType own_type = GENERATE_COPY(at::kFloat, whole_type);
  const auto owns = on_each_rank(3, [&](std::size_t rank) {
    const at::Tensor own = at::ones({count}, own_type);
    groups[rank]->wait(groups[rank]->reduce_scatter(pattern(3 * count, rank).to(whole_type), own));
    return own;
  });
  const at::Tensor sums = (pattern(3 * count, 0) + pattern(3 * count, 1) + pattern(3 * count, 2) + 1).view({3, count});
  for (int rank = 0; rank < 3; ++rank) CHECK(owns[rank].equal(sums[rank].to(own_type)));
}

TEST_CASE("Overlapping subgroups work independently, and are made once") {
  const TempFolder folder;
  const Groups groups = join_on("abcd", GENERATE(false, true) ? stand_in() : DirectRoute(), folder);
  const auto sums = on_each_rank(4, [&](std::int64_t rank) {
    std::vector<float> found;
    const std::vector<std::int64_t> row{rank / 2 * 2, rank / 2 * 2 + 1};
    for (const auto& members : {row, {rank % 2, rank % 2 + 2}, row, {rank}}) {
      const auto group = groups[rank]->subgroup(members);
      const at::Tensor value = at::ones({1}).mul(1 << rank);
      group->wait(group->all_reduce(value, Reduction::sum));
      found.push_back(value.item<float>());
    }
    return found;
  });
  CHECK(sums == std::vector<std::vector<float>>{{3, 5, 3, 1}, {3, 10, 3, 2}, {12, 5, 12, 4}, {12, 10, 12, 8}});
}

TEST_CASE("Waiting for one Work covers earlier collectives on both routes, whichever thread started them") {
  const TempFolder folder;
  const Groups groups = join_on("ab", stand_in(), folder);
  const auto results = on_each_rank(2, [&](std::size_t rank) {
    RankGroup& group = *groups[rank];
    const at::Tensor count = at::ones({1}, at::kLong).mul(static_cast<std::int64_t>(rank) + 3);
    const at::Tensor own = at::ones({1}).requires_grad_();
    const at::Tensor last = at::ones({1});
    std::thread([&] { group.reduce_scatter(at::ones({2}), own); }).join();
    group.all_reduce(count, Reduction::max);
    const RankGroup::Work earlier = group.reduce_scatter(at::ones({2}), own);
    group.wait(group.all_reduce(last, Reduction::sum));
    group.wait(earlier);
    return std::vector{own.item<float>(), count.item<float>(), last.item<float>()};
  });
  for (const auto& result : results) CHECK(result == std::vector<float>{5, 4, 2});
}

TEST_CASE("A transfer waits for the collectives that were launched, and holds back the next") {
  CollectiveGate gate;
  std::atomic<int> polls = 0;
  std::atomic<bool> collective_done = false;
  gate.launch(&gate, [&] {
    return [&] {
      ++polls;
      return collective_done.load();
    };
  });
  std::atomic<bool> transferred = false;
  auto transfer = std::async(std::launch::async, [&] {
    const CollectiveGate::Transfer between_collectives(gate);
    const CollectiveGate::Transfer another(gate);
    transferred = true;
    return collective_done.load();
  });
  while (polls < 2) std::this_thread::yield();
  auto next = std::async(std::launch::async, [&] {
    bool came_after = false;
    gate.launch(&gate, [&] {
      came_after = transferred;
      return [] { return true; };
    });
    return came_after;
  });
  for (const int seen = polls; polls < seen + 20;) std::this_thread::yield();
  collective_done = true;
  CHECK(transfer.get());
  CHECK(next.get());
}

TEST_CASE("A direct group's collectives pass through the process's gate") {
  const TempFolder folder;
  const Groups groups = join_on("ab", stand_in(), folder);
  const std::vector<at::Tensor> tensors{pattern(5, 0), pattern(5, 1)};
  const RankGroup::Work first = groups[0]->all_reduce(tensors[0], Reduction::sum);
  std::stop_source impatient;
  impatient.request_stop();
  const auto transfer_at_once = [&] {
    const InterruptScope interruptible(impatient.get_token());
    const CollectiveGate::Transfer transfer(CollectiveGate::of_process());
  };
  CHECK_THROWS_AS(transfer_at_once(), Interrupted);
  groups[1]->wait(groups[1]->all_reduce(tensors[1], Reduction::sum));
  groups[0]->wait(first);
  CHECK_NOTHROW(transfer_at_once());
}

TEST_CASE("Ranks that share a device are never connected directly, but a subgroup without sharing is") {
  const TempFolder folder;
  std::atomic<int> connected = 0;
  DirectRoute route = stand_in();
  route.connect = [&](const RankGroupSettings& settings) {
    ++connected;
    return connect_gloo(settings);
  };
  const Groups groups = join_on("aba", route, folder);
  CHECK(connected == 0);
  on_each_rank(2, [&](std::size_t rank) { return groups[2 * rank]->subgroup({0, 2}); });
  CHECK(connected == 0);
  on_each_rank(2, [&](std::size_t rank) { return groups[rank]->subgroup({0, 1}); });
  CHECK(connected == 2);
}

TEST_CASE("A direct route gives an error if a rank is gone, or if it never connects") {
  const TempFolder folder;
  if (GENERATE(false, true)) {
    Groups groups = join_on("ab", stand_in(), folder);
    groups.pop_back();
    CHECK_THROWS_AS(groups[0]->wait(groups[0]->all_reduce(at::ones({1}), Reduction::sum)), TransferError);
    return;
  }
  std::promise<void> test_ends;
  const auto hang = [ended = test_ends.get_future().share()](const RankGroupSettings& /*settings*/) {
    ended.wait();
    return c10::intrusive_ptr<c10d::Backend>();
  };
  CHECK_THROWS_AS(join_on("ab", {.connect = hang}, folder, std::chrono::milliseconds(50)), TransferError);
}

}  // namespace
}  // namespace troupe::testing
