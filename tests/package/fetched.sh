#!/usr/bin/env bash
# A project that gets Troupe through FetchContent, from a git repository of the working tree.
source "$(dirname "$0")/common.sh"

git -C "$SOURCE" rev-parse 2>/dev/null || {
  echo "skipped: the source is not a git checkout"
  exit 77
}
git init --quiet --initial-branch=main origin
git --git-dir=origin/.git --work-tree="$SOURCE" add --all
git -C origin -c user.name=test -c user.email=test@localhost commit --quiet --message "The working tree"

mkdir project
cp "$SOURCE/examples/library/custom_loss.cpp" project
cat >project/CMakeLists.txt <<CMAKE
cmake_minimum_required(VERSION 3.25)
project(Mine LANGUAGES CXX)
include(FetchContent)
FetchContent_Declare(troupe GIT_REPOSITORY file://$work/origin GIT_TAG main SOURCE_DIR $work/troupe)
FetchContent_MakeAvailable(troupe)
add_executable(mine custom_loss.cpp)
target_link_libraries(mine PRIVATE troupe::troupe)
CMAKE
configure project cloning -DCMAKE_PREFIX_PATH="$PREFIX_PATH"

# The build that follows has the checkout's own layout and flags, so that the compiler's cache serves it.
[[ ! -e $SOURCE/.deps ]] || ln -s "$SOURCE/.deps" troupe/.deps
export CCACHE_BASEDIR=$work/troupe CCACHE_COMPILERCHECK=content CCACHE_DEPEND=1
CXX=${CXX/#"$SOURCE"/$work/troupe}
configure project troupe/build -DFETCHCONTENT_SOURCE_DIR_TROUPE="$work/troupe" \
  -DCMAKE_PREFIX_PATH="${PREFIX_PATH/#"$SOURCE"/$work/troupe}" -DCMAKE_BUILD_TYPE="$BUILD_TYPE" \
  -DCMAKE_CXX_FLAGS_RELEASE="$RELEASE_FLAGS" -DCMAKE_CXX_COMPILER_LAUNCHER="$LAUNCHER" \
  -DCMAKE_LINKER_TYPE="$LINKER_TYPE" -DTROUPE_WERROR="$WERROR"
quietly "$CMAKE" --build troupe/build --target mine --parallel 2

quietly troupe/build/mine train troupe/configs/tiny.yaml run.dir=run
learned_in run
