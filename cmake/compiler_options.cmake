# The options for all of Doppio's own code.
function(doppio_compiler_options target)
  # Exact operators must give the same bytes everywhere, so multiply-adds are fused only on request.
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-math-errno -fno-operator-names
    -Wall -Wextra -Wvla -Wconversion -Wno-sign-conversion -pedantic-errors)
  if(DOPPIO_WARNINGS_AS_ERRORS)
    set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ON)
  endif()
endfunction()
