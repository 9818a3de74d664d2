# Compiles the tables of this folder and the probe into the binary, and sets EMBEDDED_TABLES_SOURCE to their file.
# The assembler's .incbin is used because compilers are slow on string literals of several megabytes.
file(GLOB tables CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_LIST_DIR}" "${CMAKE_CURRENT_LIST_DIR}/*.json"
     "${CMAKE_CURRENT_LIST_DIR}/*/*.txt")
file(GLOB_RECURSE probe CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/src/probe/*.py")
list(JOIN probe "\", \"" PROBE_PATHS)
set(TABLE_DEFINITIONS "")
set(TABLE_LOOKUPS "")
foreach(table IN LISTS tables probe)
  set(path "${CMAKE_CURRENT_LIST_DIR}/${table}")
  if(table IN_LIST probe)
    set(path "${PROJECT_SOURCE_DIR}/src/${table}")
  endif()
  string(MAKE_C_IDENTIFIER "ckpt_doctor_${table}" symbol)
  file(SIZE "${path}" size)
  # The digest makes the source change with the table, so that it is compiled again even through ccache.
  file(SHA1 "${path}" digest)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
  string(APPEND TABLE_DEFINITIONS "CKPT_DOCTOR_EMBED(${symbol}, \"${path}\", \"${digest}\")\n")
  string(APPEND TABLE_LOOKUPS "  if (path == \"${table}\") return {&${symbol}[0], ${size}};\n")
endforeach()
set(EMBEDDED_TABLES_SOURCE "${PROJECT_BINARY_DIR}/embedded_tables.cpp")
configure_file("${CMAKE_CURRENT_LIST_DIR}/embedded_tables.cpp.in" "${EMBEDDED_TABLES_SOURCE}" @ONLY)
