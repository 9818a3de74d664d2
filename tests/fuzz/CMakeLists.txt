# One program holds every target, and runs the one that its own name ends in. Coverage of the harness is only noise.
add_executable(fuzzers main.cpp)
add_group(fuzzers fuzzers *.cpp)
target_compile_options(fuzzers PRIVATE -fno-sanitize=fuzzer-no-link)
target_link_options(fuzzers PRIVATE -fsanitize=fuzzer)
target_link_libraries(fuzzers PRIVATE test_support)
