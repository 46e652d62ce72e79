# A project of its own: copy this folder, and give CMake the installed Troupe in CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.25)
project(TroupeExamples LANGUAGES CXX)

if(NOT TARGET troupe::troupe)
  find_package(Troupe 0.1 REQUIRED)
endif()

foreach(example IN ITEMS composed_ppo custom_loss hand_written_loop reward_actor)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE troupe::troupe)
endforeach()
