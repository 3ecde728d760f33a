# For find_package(recurra). The paths are relative to this file, so an installed folder can be moved.
if(NOT TARGET recurra::static)
    include("${CMAKE_CURRENT_LIST_DIR}/recurra-targets.cmake")
    get_filename_component(recurra_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
    recurra_import("${recurra_prefix}/lib" "${recurra_prefix}/bin" "${recurra_prefix}/include")
endif()
