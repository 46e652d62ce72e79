#include "apps/program.h"

int main(int argc, char** argv) {
  return troupe::main(argc, argv);
}
