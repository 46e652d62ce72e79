# The target troupe::troupe, and what `cmake --install` installs.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Users include only the first three, and the rest are what those need. docs/library.md says which of their names keep
# working in later releases. The codec is here because CAF instantiates it wherever a message is sent.
set(public_headers
  include/troupe/troupe.h include/troupe/actors.h include/troupe/loss.h
  apps/cli/program.h pipelines/job.h
  actors/actor_factories.h actors/broadcaster.h actors/engine_maker.h actors/generator.h actors/reward.h
  pipelines/driver/run_observer.h pipelines/driver/trained_sample.h messages/train_result.h
  actors/runtime/protocol.h actors/caf_compat/serialization.h actors/trainers.h
  engines/algorithms/advantage.h engines/algorithms/loss.h engines/algorithms/loss_registry.h
  engines/algorithms/policy_loss.h engines/algorithms/unmasked_tokens.h
  engines/data/prompt_order.h engines/data/prompt_source.h engines/environments/environment.h engines/environments/environment_settings.h
  engines/hub/model_source.h engines/inference/inference_engine.h engines/model/head.h
  engines/weights/lora_settings.h engines/devices/placement.h
  engines/rewards/reward.h engines/support/error.h engines/support/interrupt.h engines/support/registry.h
  engines/text/text_codec.h engines/training/training_engine.h
  messages/codec.h messages/episodes.h messages/fields.h messages/options.h messages/packing.h messages/requests.h
  messages/sampling.h messages/scoring.h messages/supervision.h messages/tokens.h messages/training.h messages/weights.h)

set(header_folder ${PROJECT_BINARY_DIR}/include)
list(TRANSFORM public_headers PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE header_sources)
list(TRANSFORM public_headers PREPEND ${header_folder}/troupe/parts/ OUTPUT_VARIABLE header_copies)
list(TRANSFORM header_copies REPLACE "/troupe/parts/include/troupe/" "/troupe/")
add_custom_command(OUTPUT ${header_folder}/copied BYPRODUCTS ${header_copies}
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${header_folder} "-DHEADERS=${public_headers}"
          -P ${CMAKE_CURRENT_LIST_DIR}/public_headers.cmake
  COMMAND ${CMAKE_COMMAND} -E touch ${header_folder}/copied
  DEPENDS ${header_sources} ${CMAKE_CURRENT_LIST_DIR}/public_headers.cmake
  COMMENT "Copying the public headers" VERBATIM)
add_custom_target(troupe_headers ALL DEPENDS ${header_folder}/copied)

add_dependencies(troupe troupe_headers) # So that building the program makes all that is installed.

add_library(troupe_api INTERFACE)
add_library(troupe::troupe ALIAS troupe_api)
add_dependencies(troupe_api troupe_headers)
set_target_properties(troupe_api PROPERTIES EXPORT_NAME troupe)
target_compile_features(troupe_api INTERFACE cxx_std_20)
# CAF 0.17 forms a null reference when it spawns a function, which GCC 15's unoptimised builds abort on.
target_compile_definitions(troupe_api INTERFACE _GLIBCXX_NO_ASSERTIONS)
target_include_directories(troupe_api INTERFACE
  $<BUILD_INTERFACE:${header_folder}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(troupe_api INTERFACE
  $<LINK_ONLY:troupe_apps> CAF::core msgpack::msgpack nlohmann_json::nlohmann_json troupe_libtorch)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

# Installs the program, and the configs and scripts that come with it.
function(troupe_install_program)
  install(TARGETS troupe ${ARGN})
  install(DIRECTORY configs examples python DESTINATION ${CMAKE_INSTALL_DATADIR}/troupe USE_SOURCE_PERMISSIONS ${ARGN}
    PATTERN __pycache__ EXCLUDE)
  install(PROGRAMS scripts/follow_wandb.py DESTINATION ${CMAKE_INSTALL_DATADIR}/troupe/scripts ${ARGN})
  install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATADIR}/troupe ${ARGN})
  install(FILES README.md CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DATADIR}/troupe ${ARGN})
endfunction()

if(TARGET caffe2::mkl AND NOT MKL_ROOT)
  set_property(TARGET caffe2::mkl PROPERTY INTERFACE_LINK_DIRECTORIES "") # LibTorch would have us search /lib.
endif()
# Otherwise CMake pads the search path with an empty entry, which stands for the working folder.
cmake_path(GET CAF__core_LIBRARY PARENT_PATH library_folder)
set_target_properties(troupe PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON INSTALL_RPATH ${library_folder})
troupe_install_program()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Troupe)
get_property(libraries GLOBAL PROPERTY troupe_libraries)
install(TARGETS troupe_api ${libraries} EXPORT TroupeTargets)
install(EXPORT TroupeTargets NAMESPACE troupe:: DESTINATION ${package_folder})
install(DIRECTORY ${header_folder}/troupe TYPE INCLUDE)
configure_file(cmake/TroupeConfig.cmake.in TroupeConfig.cmake @ONLY)
write_basic_package_version_file(TroupeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/TroupeConfig.cmake ${PROJECT_BINARY_DIR}/TroupeConfigVersion.cmake
  cmake/dependencies.cmake cmake/libtorch.cmake DESTINATION ${package_folder})

include(cmake/bundle.cmake)
if(SKBUILD)
  include(cmake/wheel/install.cmake)
else()
  include(cmake/archive.cmake)
endif()
