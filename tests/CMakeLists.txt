find_package(GTest REQUIRED)

# Tests are built without optimisation: they compile faster, and the time goes into the library. Fuzzers are not,
# because the linker would take the slow copy of each template that both use.
if(NOT CKPT_DOCTOR_FUZZ)
  add_compile_options(-O0)
endif()

# add_suite(NAME FOLDER...) makes one test program of the folders' sources.
function(add_suite name)
  add_executable(${name}_tests)
  add_group(${name}_tests ${name} ${ARGN})
  target_include_directories(${name}_tests PRIVATE .)
  target_compile_definitions(${name}_tests PRIVATE CKPT_DOCTOR_SOURCE="${PROJECT_SOURCE_DIR}"
                                                   CKPT_DOCTOR_BINARY="$<TARGET_FILE:ckpt-doctor>")
  target_link_libraries(${name}_tests PRIVATE test_support GTest::gmock GTest::gtest_main)
  add_dependencies(${name}_tests ckpt-doctor)
  add_test(NAME ${name} COMMAND ${name}_tests --gtest_brief=1)
endfunction()

add_library(test_support STATIC)
add_group(test_support support support)
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PRIVATE CKPT_DOCTOR_SOURCE="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC ckpt_doctor_cli)

add_suite(unit unit)
add_suite(repair faults/repair)
foreach(call close copy_file_range flock fstat64 fsync linkat lstat64 pread64 renameat2 stat64) # see faults/repair/failing_call.hpp
  target_link_options(repair_tests PRIVATE LINKER:--wrap=${call})
endforeach()
add_suite(rules cases/rules)
add_suite(commands cases/commands)
add_suite(hostile faults/input fuzz)

# These need Python, and nothing beside its standard library.
find_package(Python3 3.10 REQUIRED)
function(add_python_suite name)
  add_test(NAME ${name} COMMAND Python3::Interpreter -B -m unittest discover --quiet "${CMAKE_CURRENT_SOURCE_DIR}/cases/${name}")
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
                       "CKPT_DOCTOR=$<TARGET_FILE:ckpt-doctor>;PYTHONPATH=${PROJECT_SOURCE_DIR}/src/python:${CMAKE_CURRENT_SOURCE_DIR}/cases/hub")
endfunction()

add_python_suite(hub)
add_python_suite(python)

if(CKPT_DOCTOR_FUZZ)
  add_subdirectory(fuzz)
endif()
