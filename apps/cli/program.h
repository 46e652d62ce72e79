#pragma once

namespace troupe {

/// The whole `troupe` program; returns its exit status. A program that registers its own pieces then calls this.
int main(int argc, const char* const* argv);

}  // namespace troupe
