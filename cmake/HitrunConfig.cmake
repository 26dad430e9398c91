# find_package(Hitrun) gives hitrun_discover_tests(PATHS path... [ARGS argument...] [BARE_NAMES]).

if(CMAKE_VERSION VERSION_LESS 3.16)
  message(FATAL_ERROR "Hitrun needs CMake 3.16 or later")
endif()

# Beside this file's installation first: in a wheel's prefix, or in a checkout's virtual environment.
find_program(Hitrun_EXECUTABLE hitrun
  HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../../../../bin" "${CMAKE_CURRENT_LIST_DIR}/../.venv/bin")
if(NOT Hitrun_EXECUTABLE)
  set(Hitrun_FOUND FALSE)
  set(Hitrun_NOT_FOUND_MESSAGE "the hitrun command was not found; put it on PATH, or set Hitrun_EXECUTABLE")
  return()
endif()

# Appends text to a variable as one quoted argument. Text never passes through a list, which would split it.
function(_hitrun_append_quoted variable text)
  string(REGEX REPLACE "([\\\\\"$])" "\\\\\\1" text "${text}")
  set(${variable} "${${variable}} \"${text}\"" PARENT_SCOPE)
endfunction()

function(hitrun_discover_tests)
  get_property(calls DIRECTORY PROPERTY _hitrun_calls)
  math(EXPR calls "0${calls} + 1")
  set_property(DIRECTORY PROPERTY _hitrun_calls ${calls})
  set(name hitrun-out)
  if(calls GREATER 1)
    set(name hitrun-out-${calls})
  endif()
  set(out "${CMAKE_CURRENT_BINARY_DIR}/${name}")

  set(command "")
  _hitrun_append_quoted(command "${Hitrun_EXECUTABLE}")
  string(APPEND command " ctest --step discover --resource-file \"\${CTEST_RESOURCE_SPEC_FILE}\"")
  set(script "")
  _hitrun_append_quoted(script "${out}-tests.cmake")
  string(APPEND command " --script${script}")

  set(section "")
  set(has_paths FALSE)
  set(has_out FALSE)
  set(index 0)
  while(index LESS ARGC)
    set(word "${ARGV${index}}")
    math(EXPR index "${index} + 1")
    if(word MATCHES "^(PATHS|ARGS)$")
      set(section "in ${word}")
    elseif(word MATCHES "^BARE_NAMES$")
      string(APPEND command " --bare-names")
    elseif(section MATCHES "PATHS")
      get_filename_component(word "${word}" ABSOLUTE)
      _hitrun_append_quoted(command "${word}")
      set(has_paths TRUE)
    elseif(section MATCHES "ARGS")
      _hitrun_append_quoted(command "${word}")
      if(word MATCHES "^--out(=|$)")
        set(has_out TRUE)
      endif()
    else()
      message(FATAL_ERROR "hitrun_discover_tests: expected PATHS, ARGS or BARE_NAMES, found '${word}'")
    endif()
  endwhile()
  if(NOT has_paths)
    message(FATAL_ERROR "hitrun_discover_tests needs PATHS")
  endif()
  if(NOT has_out)
    _hitrun_append_quoted(command "--out=${out}")
  endif()

  set(folder "")
  _hitrun_append_quoted(folder "${CMAKE_CURRENT_SOURCE_DIR}")
  # CTest reads this each time it starts, so a new spec needs no new configure.
  file(WRITE "${out}-include.cmake"
    "execute_process(COMMAND${command}\n  WORKING_DIRECTORY${folder} RESULT_VARIABLE hitrun_failed)\n"
    "if(hitrun_failed)\n  message(FATAL_ERROR \"hitrun could not list its tests: \${hitrun_failed}\")\nendif()\n"
    "include(${script})\n")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${out}-include.cmake")
endfunction()
