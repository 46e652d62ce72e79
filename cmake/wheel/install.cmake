# What goes into the wheel's troupe/native/. PyTorch and CUDA's libraries stay where pip has put them.
set(wheel COMPONENT wheel EXCLUDE_FROM_ALL)
install(TARGETS troupe ${wheel})
install(FILES ${TROUPE_WHEEL_TORCH}/version.py DESTINATION . RENAME torch_version.py ${wheel})
install(DIRECTORY configs examples docs DESTINATION .. USE_SOURCE_PERMISSIONS ${wheel} PATTERN __pycache__ EXCLUDE)
file(GLOB helpers python/*.py)
install(FILES ${helpers} DESTINATION ../.. ${wheel})

set(beside_package torch/lib)
foreach(library IN ITEMS ${TROUPE_CUDART} ${TROUPE_CUBLAS} ${TROUPE_NCCL})
  cmake_path(GET library PARENT_PATH folder)
  cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${TROUPE_WHEEL_TORCH}/..)
  list(APPEND beside_package ${folder})
endforeach()
list(REMOVE_DUPLICATES beside_package)
list(TRANSFORM beside_package PREPEND $ORIGIN/../../../)
# The installed search path can only be written over one that is as long.
set_property(TARGET troupe APPEND PROPERTY INSTALL_RPATH ${beside_package})
troupe_bundle(COMPONENT wheel FOLDER lib RPATH ${beside_package} WITHOUT ^libtorch ^libc10 ^libcudart ^libcublas ^libnccl)

install(CODE "execute_process(COMMAND [[${Python_EXECUTABLE}]] [[${CMAKE_CURRENT_LIST_DIR}/notices.py]]
  [[${TROUPE_WHEEL_LIBRARIES}]] [[${TROUPE_FLASHINFER}]] \"\${CMAKE_INSTALL_PREFIX}\" COMMAND_ERROR_IS_FATAL ANY)" ${wheel})
