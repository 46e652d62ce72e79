troupe_program(gradient_probe SOURCES gradient_probe.cpp LINK troupe_training)
target_compile_options(gradient_probe PRIVATE -O0)
troupe_program(data_probe SOURCES data_probe.cpp LINK troupe_data)
target_compile_options(data_probe PRIVATE -O0)
