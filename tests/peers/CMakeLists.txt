troupe_program(gradient_probe SOURCES gradient_probe.cpp LINK troupe_training)
target_compile_options(gradient_probe PRIVATE -O0)
