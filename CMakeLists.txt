cmake_minimum_required(VERSION 3.22)
project(ckpt-doctor VERSION 0.1.0 DESCRIPTION "Linter and repair tool for ML checkpoints" LANGUAGES NONE)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(FATAL_ERROR "ckpt-doctor needs a C++20 compiler. On Debian or Ubuntu, run:\n  sudo apt-get install g++")
endif()
enable_language(CXX)

option(CKPT_DOCTOR_TESTS "Build the tests" OFF)
option(CKPT_DOCTOR_WERROR "Treat compiler warnings as errors" OFF)
option(CKPT_DOCTOR_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(CKPT_DOCTOR_FUZZ "Build the libFuzzer targets; needs clang and the sanitizers" OFF)
option(CKPT_DOCTOR_STATIC "Link the libraries statically where they are installed that way" ON)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wno-missing-field-initializers)
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overread>) # GCC 12 misjudges every move of a small_vector
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-dangling-reference>) # GCC 13 suspects every reference that a lookup returns
add_compile_options(-ffp-contract=off) # so that a merge gives the same bytes from every compiler
add_compile_definitions(_FILE_OFFSET_BITS=64)
if(CKPT_DOCTOR_WERROR)
  add_compile_options(-Werror)
endif()
if(CKPT_DOCTOR_SANITIZE)
  # The vptr check opens a pipe, and so raises a false alarm in the test that runs out of descriptors.
  add_compile_options(-fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

if(CKPT_DOCTOR_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

include(tools/packaging/dependencies.cmake)

# Adds the sources below some folders to a target as one unity file. Most of the compiler's and clang-tidy's time goes
# into the third-party headers, which are then processed once for the group. Names that are local to a file must
# therefore be unique in its group.
function(add_group target group)
  list(TRANSFORM ARGN APPEND "/*.cpp" REGEX "/[^./]+$|^[^./]+$")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  target_sources(${target} PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

include(rules/data/embed.cmake)

# The headers beside the sources, and the libraries that they include.
add_library(ckpt_doctor_internals INTERFACE)
target_include_directories(ckpt_doctor_internals INTERFACE include src .)
target_include_directories(ckpt_doctor_internals SYSTEM INTERFACE ${TOML_INCLUDE_DIR} ${CURL_INCLUDE_DIR} ${SIMDJSON_INCLUDE_DIR}
                                                                 ${HIGHWAY_INCLUDE_DIR})
target_compile_definitions(ckpt_doctor_internals INTERFACE CKPT_DOCTOR_VERSION="${PROJECT_VERSION}")
target_link_libraries(ckpt_doctor_internals INTERFACE nlohmann_json::nlohmann_json fmt::fmt-header-only)

# A run spends its time in parsing, auditing and reading values. The rest is optimised less, which builds much faster.
function(add_lighter_library name kind level)
  add_library(${name} ${kind})
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:${level}>)
  target_link_libraries(${name} PRIVATE ckpt_doctor_internals)
endfunction()

# The rules are in several groups, so that editing one rebuilds little.
file(GLOB rule_folders LIST_DIRECTORIES true CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" rules/*)
set(file_rules rules/files rules/layout rules/values)
set(model_rules rules/config rules/model rules/pickle)
set(text_rules rules/repository rules/source rules/text)
list(REMOVE_ITEM rule_folders ${file_rules} ${model_rules} ${text_rules})
add_lighter_library(ckpt_doctor_logic OBJECT -Og)
add_group(ckpt_doctor_logic file_rules ${file_rules})
add_group(ckpt_doctor_logic model_rules ${model_rules})
add_group(ckpt_doctor_logic text_rules ${text_rules})
add_group(ckpt_doctor_logic other_rules ${rule_folders})
add_group(ckpt_doctor_logic weights src/analysis/weights rules/registry.cpp)
add_group(ckpt_doctor_logic engine src/analysis/context src/engine src/write)
add_group(ckpt_doctor_logic api src/report src/api)

add_lighter_library(ckpt_doctor_scan OBJECT -O1)
target_compile_definitions(ckpt_doctor_scan PRIVATE
                           CKPT_DOCTOR_LIBCURL="$<IF:$<PLATFORM_ID:Darwin>,libcurl.4.dylib,libcurl.so.4>")
add_group(ckpt_doctor_scan source src/source)
add_group(ckpt_doctor_scan scan src/analysis/loaders src/read src/scan)
add_group(ckpt_doctor_scan ranks src/ranks)
add_group(ckpt_doctor_scan conversion src/analysis/conversion)
add_group(ckpt_doctor_scan lora src/analysis/lora)
add_group(ckpt_doctor_scan chat src/analysis/chat)
add_group(ckpt_doctor_scan comparison src/analysis/comparison)

add_library(ckpt_doctor STATIC ${EMBEDDED_TABLES_SOURCE})
add_group(ckpt_doctor data src/base src/model src/formats src/values)
add_group(ckpt_doctor gguf src/formats/gguf)
add_group(ckpt_doctor jinja src/formats/jinja)
set_source_files_properties(src/values/kernels/kernels.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
add_group(ckpt_doctor architecture src/analysis/architecture)
target_sources(ckpt_doctor PRIVATE $<TARGET_OBJECTS:ckpt_doctor_scan> $<TARGET_OBJECTS:ckpt_doctor_logic>)
target_include_directories(ckpt_doctor PUBLIC include)
target_link_libraries(ckpt_doctor PRIVATE ckpt_doctor_internals Threads::Threads ZLIB::ZLIB OpenSSL::Crypto
                                          ${DEFLATE_LIBRARY} ${PCRE2_LIBRARY} ${YAML_LIBRARY} ${SIMDJSON_LIBRARY}
                                          ${CMAKE_DL_LIBS})

add_lighter_library(ckpt_doctor_cli STATIC -Og)
add_group(ckpt_doctor_cli cli src/cli)
target_link_libraries(ckpt_doctor_cli PUBLIC ckpt_doctor ckpt_doctor_internals PRIVATE Boost::program_options)

add_executable(ckpt-doctor src/cli/main.cpp)
target_link_libraries(ckpt-doctor PRIVATE ckpt_doctor_cli)
# Debian's simdjson is only a shared library, and brings the shared C++ library with it.
if(SIMDJSON_LIBRARY MATCHES "\\.a$" AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CKPT_DOCTOR_SANITIZE)
  target_link_options(ckpt-doctor PRIVATE -static-libstdc++ -static-libgcc)
endif()

include(tools/packaging/install.cmake)

if(CKPT_DOCTOR_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
