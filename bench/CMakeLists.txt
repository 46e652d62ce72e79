# One program from each source.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_custom_target(bench_programs)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  troupe_program(${name} SOURCES ${source} LINK troupe_apps)
  add_dependencies(bench_programs ${name})
endforeach()
