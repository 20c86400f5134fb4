# Other compilers bring other warnings, which must not stop anyone's build.
set(warnings_are_known OFF)
if(PROJECT_IS_TOP_LEVEL AND
   "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}" MATCHES "^(GNU 12|Clang 19)\\.")
  set(warnings_are_known ON)
endif()
option(DOPPIO_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" ${warnings_are_known})

# The options for all of Doppio's own code. Exact operators must give the same bytes everywhere, so
# multiply-adds are fused only on request.
function(doppio_compiler_options target)
  if(MSVC)
    # 4251 and 4275 warn that exported classes hold standard ones, and 4324 that alignas pads.
    target_compile_options(${target} PRIVATE /permissive- /utf-8 /bigobj /EHsc /fp:precise
      /Zc:__cplusplus /Zc:inline /W4 /wd4251 /wd4275 /wd4324
      $<$<CXX_COMPILER_ID:MSVC>:/Zc:preprocessor>
      $<$<CXX_COMPILER_ID:Clang>:/clang:-ffp-contract=off>)
    target_compile_definitions(${target} PRIVATE _CRT_SECURE_NO_WARNINGS)
  else()
    target_compile_options(${target} PRIVATE -ffp-contract=off -fno-math-errno -fno-operator-names
      -Wall -Wextra -Wvla -Wconversion -Wno-sign-conversion -pedantic-errors
      $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wgnu>)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND NOT MSVC)
    # Clang 19 blames its user for a deprecated call inside libstdc++ 12's stable_sort.
    target_compile_options(${target} PRIVATE -Wno-deprecated-declarations)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    # GCC would clear each new Shape with `rep stos`, which takes longer than a small operator.
    target_compile_options(${target} PRIVATE -mstringop-strategy=libcall)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    # GCC would move a micro-kernel's loads to the front of its loop, and so spill its accumulators.
    target_compile_options(${target} PRIVATE -fno-schedule-insns)
  endif()
  if(WIN32)
    target_compile_definitions(${target} PRIVATE NOMINMAX WIN32_LEAN_AND_MEAN)
  endif()
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC spills AVX vectors with aligned moves to a stack that Windows aligns to 16 bytes only.
    target_compile_options(${target} PRIVATE -Wa,-muse-unaligned-vector-move,-mbig-obj)
  endif()
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${DOPPIO_WARNINGS_AS_ERRORS})
endfunction()
