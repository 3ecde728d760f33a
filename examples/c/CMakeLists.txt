cmake_minimum_required(VERSION 3.16)
project(recurra_amp C)

add_subdirectory(../../crates/c recurra)

foreach(kind static shared)
    add_executable(amp_${kind} amp.c)
    target_compile_features(amp_${kind} PRIVATE c_std_99)
    target_link_libraries(amp_${kind} PRIVATE recurra::${kind})
endforeach()
