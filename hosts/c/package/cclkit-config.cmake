# Defines the target cclkit::cclkit. The prefix may be moved.
if(NOT TARGET cclkit::cclkit)
  get_filename_component(_cclkit_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(cclkit::cclkit SHARED IMPORTED)
  set_target_properties(cclkit::cclkit PROPERTIES
    IMPORTED_LOCATION "${_cclkit_prefix}/lib/libcclkit.so"
    IMPORTED_SONAME libcclkit.so
    INTERFACE_INCLUDE_DIRECTORIES "${_cclkit_prefix}/include")
  unset(_cclkit_prefix)
endif()
