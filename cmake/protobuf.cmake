find_program(TROUPE_PROTOC protoc REQUIRED)

# Adds the classes of a .proto file to the target, for its one source that uses them. They are generated while
# configuring, so that the linter finds them without a build.
function(troupe_protobuf target proto user)
  cmake_path(GET proto STEM name)
  cmake_path(GET proto PARENT_PATH source_folder)
  set(folder ${PROJECT_BINARY_DIR}/protobuf)
  file(MAKE_DIRECTORY ${folder}/new)
  execute_process(COMMAND ${TROUPE_PROTOC} -I${source_folder} --cpp_out=${folder}/new ${proto}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
  foreach(file IN ITEMS ${name}.pb.h ${name}.pb.cc)
    file(COPY_FILE ${folder}/new/${file} ${folder}/${file} ONLY_IF_DIFFERENT)
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${proto})

  target_sources(${target} PRIVATE ${folder}/${name}.pb.cc)
  target_link_libraries(${target} PRIVATE protobuf::libprotobuf)
  set_source_files_properties(${folder}/${name}.pb.cc PROPERTIES COMPILE_OPTIONS -w)
  set_source_files_properties(${user} PROPERTIES COMPILE_OPTIONS "-isystem;${folder}")
endfunction()
