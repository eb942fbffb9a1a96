# The estimators' per-sample loop: Cython turns its Python source into C.
enable_language(C)

set(loop_folder ${PROJECT_SOURCE_DIR}/pynet/estimators)
add_custom_command(
  OUTPUT _loop.c
  COMMAND Python::Interpreter -m cython -I ${PROJECT_SOURCE_DIR} ${loop_folder}/_loop.py -o _loop.c
  DEPENDS ${loop_folder}/_loop.py ${loop_folder}/_intrinsics.pxd
  VERBATIM)

Python_add_library(_loop MODULE WITH_SOABI _loop.c)
# Dense and sparse rows must round alike, and a loop with a choice in it may still use vectors.
target_compile_options(_loop PRIVATE -ffp-contract=off -fno-trapping-math)
set_target_properties(_loop PROPERTIES C_VISIBILITY_PRESET hidden)
install(TARGETS _loop DESTINATION pynet/estimators)
