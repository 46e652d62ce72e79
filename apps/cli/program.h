#pragma once

namespace troupe {

/// The whole `troupe` program; returns its exit status. A custom `main` registers its extensions, then calls this.
int main(int argc, const char* const* argv);

}  // namespace troupe
