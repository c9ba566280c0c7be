# The DLL's exports, its import library for MSVC, and the zip that `cpack` makes.

# The exports are read from the public headers, which therefore need no __declspec.
file(GLOB public_headers CONFIGURE_DEPENDS include/diabolo/*.h)
list(FILTER public_headers EXCLUDE REGEX "/mpi\\.h$")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${public_headers})
set(exports "LIBRARY diabolo.dll\nEXPORTS\n")
foreach(header ${public_headers})
    file(READ ${header} declarations)
    string(REGEX MATCHALL "\nDIA_API[^(;]*\\(" names "${declarations}")
    list(TRANSFORM names REPLACE ".*[ *\n]([a-z0-9_]+)\\($" "\\1\n")
    string(APPEND exports ${names})
endforeach()
file(CONFIGURE OUTPUT diabolo.def CONTENT "@exports@")
target_sources(diabolo PRIVATE ${PROJECT_BINARY_DIR}/diabolo.def)
set_target_properties(diabolo PROPERTIES PREFIX "")
find_program(DIABOLO_DLLTOOL llvm-dlltool REQUIRED)
add_custom_command(TARGET diabolo POST_BUILD BYPRODUCTS diabolo.lib COMMAND ${DIABOLO_DLLTOOL} -m i386:x86-64 -d diabolo.def -l diabolo.lib)

# The tests keep AVX2's kernels as they are released, and save minutes on the others, whose results are the same.
option(DIABOLO_QUICK "Leave the kernels other than AVX2's unoptimised" OFF)
if(DIABOLO_QUICK)
    foreach(name portable avx_vnni avx512 avx512_vnni)
        target_compile_options(diabolo_${name} PRIVATE -Og -DDIA_COMPACT_KERNELS)
    endforeach()
endif()

# MinGW's POSIX threads, which thread-local variables need too, were compiled for an older C runtime's name of setjmp().
foreach(target diabolo diabolo_command test_kernels)
    target_link_options(${target} PRIVATE LINKER:-u,__intrinsic_setjmpex,--defsym=_setjmp=__intrinsic_setjmpex)
endforeach()
target_link_options(diabolo_command PRIVATE LINKER:--stack,8388608) # As much as Linux gives.
set_target_properties(diabolo_command PROPERTIES ARCHIVE_OUTPUT_NAME diabolo_command) # The DLL has the other name.

install(TARGETS diabolo_command diabolo exif soxr sndfile RUNTIME DESTINATION bin ARCHIVE DESTINATION lib COMPONENT unused)
install(FILES ${picture_libraries} DESTINATION bin)
install(FILES ${DIABOLO_WEBGPU_DIR}/wgpu_native-release.dll DESTINATION bin RENAME wgpu_native.dll)
install(FILES ${PROJECT_BINARY_DIR}/diabolo.lib DESTINATION lib)
install(FILES ${public_headers} DESTINATION include/diabolo)
install(FILES CHANGELOG.md LICENSE README.md DESTINATION .)
install(FILES demo/upscaler.onnx demo/cat.png demo/README.md DESTINATION demo)
install(DIRECTORY docs DESTINATION .)

file(GLOB sources LIST_DIRECTORIES ON ${DIABOLO_TOOLS}/sources/*/debian)
list(TRANSFORM sources REPLACE "/debian$" "")
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-libgcc-file-name OUTPUT_VARIABLE libgcc OUTPUT_STRIP_TRAILING_WHITESPACE)
set(foreign_parts ${sources} ${picture_libraries} ${DIABOLO_WEBGPU_DIR}/wgpu_native-release.dll ${libgcc}
    /usr/share/mingw-w64/include/_mingw.h ${DIABOLO_ONNX_SCHEMA_DIR}/onnx.proto)
install(CODE "set(gather [[${PROJECT_SOURCE_DIR}/packaging/licences.py]])\nset(parts [[${foreign_parts}]])")
install(CODE [[execute_process(COMMAND ${gather} ${CMAKE_INSTALL_PREFIX}/licences ${parts} COMMAND_ERROR_IS_FATAL ANY)]])
install(FILES packaging/LICENSE.wgpu-native DESTINATION licences/wgpu)

set(CPACK_GENERATOR ZIP)
set(CPACK_PACKAGE_FILE_NAME diabolo-${PROJECT_VERSION}-windows-x86_64)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} diabolo Unspecified /)
set(CPACK_STRIP_FILES ON)
include(CPack)
