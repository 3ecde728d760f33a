cmake_minimum_required(VERSION 3.16)
project(recurra_amp C CXX)

# With -DCMAKE_PREFIX_PATH it takes an installed library, and needs no Rust.
if(CMAKE_PREFIX_PATH)
    find_package(recurra 0.1 REQUIRED)
else()
    add_subdirectory(../../crates/c recurra)
endif()

foreach(kind static shared)
    add_executable(amp_${kind} amp.c)
    target_compile_features(amp_${kind} PRIVATE c_std_99)
    target_link_libraries(amp_${kind} PRIVATE recurra::${kind})
endforeach()

find_package(Threads REQUIRED)
add_executable(plugin plugin.cpp)
target_compile_features(plugin PRIVATE cxx_std_17)
target_link_libraries(plugin PRIVATE recurra::static Threads::Threads)
