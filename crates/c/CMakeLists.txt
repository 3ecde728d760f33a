# Builds the libraries with Cargo, and defines recurra::static and recurra::shared for add_subdirectory or FetchContent.
# As a project of its own, it also installs them, with a CMake package and a pkg-config file.
cmake_minimum_required(VERSION 3.16)
# A test keeps this version equal to the crate's.
project(recurra VERSION 0.1.0 LANGUAGES C)

set(RECURRA_FEATURES default CACHE STRING "Cargo's features, such as amp,resample")
set(RECURRA_PROFILE release CACHE STRING "Cargo's profile: release, or small")
set(RECURRA_TARGET "" CACHE STRING "Rust's name for the target, if that is not this machine")
set(RECURRA_LIBRARY_DIR "" CACHE PATH "A folder with the built libraries; if empty, Cargo builds them")

set(folder "${RECURRA_LIBRARY_DIR}")
if(NOT folder)
    get_filename_component(folder "${CMAKE_CURRENT_BINARY_DIR}/${RECURRA_TARGET}/${RECURRA_PROFILE}" ABSOLUTE)
endif()
include(cmake/recurra-targets.cmake)
recurra_import("${folder}" "${folder}" "${CMAKE_CURRENT_SOURCE_DIR}/include")

if(NOT RECURRA_LIBRARY_DIR)
    if(RECURRA_TARGET)
        set(target --target "${RECURRA_TARGET}")
    endif()
    string(REPLACE ";" "," features "${RECURRA_FEATURES}")
    # Naming the two kinds leaves out Rust's own, beside which Cargo would not optimise across crates.
    add_custom_target(recurra_cargo ALL
        COMMAND cargo rustc --locked --package recurra-c --crate-type staticlib,cdylib --profile "${RECURRA_PROFILE}"
            --no-default-features --features "${features}" ${target} --target-dir "${CMAKE_CURRENT_BINARY_DIR}"
        WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}" BYPRODUCTS ${recurra_files} USES_TERMINAL)
    add_dependencies(recurra::static recurra_cargo)
    add_dependencies(recurra::shared recurra_cargo)
endif()

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    include(CMakePackageConfigHelpers)
    set(version "${CMAKE_CURRENT_BINARY_DIR}/recurra-config-version.cmake")
    write_basic_package_version_file("${version}" COMPATIBILITY AnyNewerVersion)
    configure_file(cmake/recurra.pc.in recurra.pc @ONLY)
    foreach(file IN LISTS recurra_files)
        if(file MATCHES "\\.dll$")
            install(FILES "${file}" DESTINATION bin)
        else()
            install(FILES "${file}" DESTINATION lib)
        endif()
    endforeach()
    install(DIRECTORY include/ DESTINATION include)
    install(FILES cmake/recurra-config.cmake cmake/recurra-targets.cmake "${version}" DESTINATION lib/cmake/recurra)
    install(FILES "${CMAKE_CURRENT_BINARY_DIR}/recurra.pc" DESTINATION lib/pkgconfig)
    install(FILES LICENSE-APACHE LICENSE-MIT DESTINATION share/doc/recurra)
endif()
