# Generates the server's protobuf classes while configuring, so that the linter finds them without a build.
find_program(TROUPE_PROTOC protoc REQUIRED)
set(proto_source ${PROJECT_SOURCE_DIR}/apps/tinker/tinker.proto)
set(proto_folder ${PROJECT_BINARY_DIR}/protobuf)
file(MAKE_DIRECTORY ${proto_folder}/new)
execute_process(COMMAND ${TROUPE_PROTOC} -I${PROJECT_SOURCE_DIR}/apps/tinker --cpp_out=${proto_folder}/new ${proto_source}
  COMMAND_ERROR_IS_FATAL ANY)
foreach(file IN ITEMS tinker.pb.h tinker.pb.cc)
  file(COPY_FILE ${proto_folder}/new/${file} ${proto_folder}/${file} ONLY_IF_DIFFERENT)
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${proto_source})

target_sources(troupe_apps PRIVATE ${proto_folder}/tinker.pb.cc)
target_link_libraries(troupe_apps PRIVATE protobuf::libprotobuf Boost::Beast)
set_source_files_properties(${proto_folder}/tinker.pb.cc PROPERTIES COMPILE_OPTIONS -w)
set_source_files_properties(apps/tinker/protobuf.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${proto_folder}")
