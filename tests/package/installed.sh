#!/usr/bin/env bash
# The examples, as a project outside the checkout, against an installed Troupe.
source "$(dirname "$0")/common.sh"

quietly "$CMAKE" --install "$BUILD" --prefix "$work/first"
mv first installed
[[ $(ls installed/include) == troupe ]] || fail "headers are installed outside include/troupe"
quietly installed/bin/troupe --version
tiny=installed/share/troupe/configs/tiny.yaml

cp -r installed/share/troupe/examples/library project
cp "$SOURCE/tests/package/send_message.cpp" project
cat >>project/CMakeLists.txt <<'CMAKE'
add_library(wrong_message OBJECT EXCLUDE_FROM_ALL send_message.cpp)
target_link_libraries(wrong_message PRIVATE troupe::troupe)
target_compile_definitions(wrong_message PRIVATE MESSAGE=StepRequest)
add_library(plugin SHARED hand_written_loop.cpp)
target_link_libraries(plugin PRIVATE troupe::troupe)
CMAKE
configure project build -DCMAKE_PREFIX_PATH="$work/installed" -DCMAKE_LINKER_TYPE="$LINKER_TYPE" \
  -DCMAKE_CXX_FLAGS="-Wall -Wextra -Wshadow -Wno-missing-field-initializers" -DCMAKE_COMPILE_WARNING_AS_ERROR="$WERROR"
quietly "$CMAKE" --build build --parallel 2

[[ -f build/libplugin.so ]] || fail "the library did not go into a shared object"

quietly build/composed_ppo "$tiny" run.dir=ppo
learned_in ppo
grep -q critic/loss ppo/metrics.jsonl || fail "the composed run has no critic"
! build/composed_ppo "$tiny" run.dir=refused cluster.launcher=local 2>refusal || fail "composed actors left the process"
grep -q cluster.launcher refusal || fail "$(<refusal)"

quietly build/custom_loss train "$tiny" run.dir=leaky algorithm.loss=leaky algorithm.options.leak=0.5
learned_in leaky

quietly build/reward_actor train "$tiny" run.dir=local cluster.launcher=local reward.workers=2
learned_in local
grep -q reward/digits local/metrics.jsonl || fail "the built-in reward scored the run"
grep -q "reward 1 is ready" local/logs/reward-1.log || fail "no other process was a reward worker"

learned "$(build/hand_written_loop "$tiny" | tail -n 1 | cut -d' ' -f4)"

! "$CMAKE" --build build --target wrong_message >errors 2>&1 || fail "a reward actor takes an optimiser's step"
grep -q "receiver does not accept given message" errors || fail "$(<errors)"
