# For add_subdirectory or FetchContent: builds the library with Cargo, and defines recurra::static and recurra::shared.
cmake_minimum_required(VERSION 3.16)
project(recurra C)

set(RECURRA_LIBRARY_DIR "" CACHE PATH "A folder with the built libraries; if empty, Cargo builds them")
set(folder "${RECURRA_LIBRARY_DIR}")
if(NOT folder)
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/release")
endif()
set(static "${folder}/${CMAKE_STATIC_LIBRARY_PREFIX}recurra_c${CMAKE_STATIC_LIBRARY_SUFFIX}")
set(shared "${folder}/${CMAKE_SHARED_LIBRARY_PREFIX}recurra_c${CMAKE_SHARED_LIBRARY_SUFFIX}")

find_package(Threads REQUIRED)
add_library(recurra::static STATIC IMPORTED GLOBAL)
add_library(recurra::shared SHARED IMPORTED GLOBAL)
set_target_properties(recurra::static PROPERTIES IMPORTED_LOCATION "${static}")
set_target_properties(recurra::shared PROPERTIES
    IMPORTED_LOCATION "${shared}" IMPORTED_IMPLIB "${shared}.lib" IMPORTED_NO_SONAME ON)
target_include_directories(recurra::static INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}/include")
target_include_directories(recurra::shared INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}/include")
if(WIN32)
    target_link_libraries(recurra::static INTERFACE ntdll userenv ws2_32)
else()
    target_link_libraries(recurra::static INTERFACE Threads::Threads ${CMAKE_DL_LIBS} m)
endif()

if(NOT RECURRA_LIBRARY_DIR)
    add_custom_target(recurra_cargo
        COMMAND cargo build --release --locked --package recurra-c --target-dir "${CMAKE_CURRENT_BINARY_DIR}"
        WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}" BYPRODUCTS "${static}" "${shared}" USES_TERMINAL)
    add_dependencies(recurra::static recurra_cargo)
    add_dependencies(recurra::shared recurra_cargo)
endif()
