# The libraries that the Windows build stands on. Those for pictures are conda-forge's DLLs.
include(../dependencies.cmake)
enable_language(ASM)
set(CMAKE_C_FLAGS_RELEASE -O1)
set(conda ${DIABOLO_TOOLS}/windows/Library)
set(standard HAVE_STDINT_H HAVE_INTTYPES_H HAVE_STDLIB_H HAVE_STRING_H HAVE_UNISTD_H HAVE_LIMITS_H HAVE_SYS_TYPES_H HAVE_LRINT
    HAVE_LRINTF HAVE_LROUND STDC_HEADERS)

# MinGW would link its own of these functions, whose results depend on a thread's x87 precision.
set(functions acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1 fmod hypot ldexp log log10 log1p log2
    pow sin sinh sqrt tan tanh sqrtf cosf expf logf log10f powf sinf)
list(JOIN functions "\n" functions)
file(CONFIGURE OUTPUT libm.def CONTENT "LIBRARY api-ms-win-crt-math-l1-1-0.dll\nEXPORTS\n@functions@\n")
execute_process(COMMAND ${CMAKE_DLLTOOL} --input-def libm.def --output-lib libucrt_math.a
                WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
add_library(m STATIC IMPORTED GLOBAL)
set_target_properties(m PROPERTIES IMPORTED_LOCATION ${CMAKE_CURRENT_BINARY_DIR}/libucrt_math.a)

dependency(popt STATIC IN popt SOURCES src/popt.c src/popthelp.c src/poptint.c src/poptparse.c
           CONFIG HAVE_STDALIGN_H HAVE_STRERROR "PACKAGE \"popt\"" "getuid() 0" "getgid() 0" "geteuid() 0" "getegid() 0"
           "setuid(user) 0" "setgid(group) 0")
file(CONFIGURE OUTPUT popt/sys/ioctl.h CONTENT "") # Its help then takes a terminal to have 79 columns.
publish(. ${sources}/popt/src/popt.h)

dependency(nifti STATIC IN nifticlib SOURCES nifti2/nifti2_io.c znzlib/znzlib.c)
publish(. ${sources}/nifticlib/nifti2/ ${sources}/nifticlib/niftilib/nifti1.h ${sources}/nifticlib/znzlib/)

# What is under the LGPL is in DLLs, which a user can replace.
dependency(exif SHARED IN libexif SOURCES libexif/*.c libexif/*/*.c CONFIG "GETTEXT_PACKAGE \"\"" "LOCALEDIR \"\"")
publish(. ${sources}/libexif/libexif)
file(CONFIGURE OUTPUT ${headers}/libexif/_stdint.h CONTENT "#include <stdint.h>\n")

dependency(soxr SHARED IN libsoxr/src SOURCES soxr.c data-io.c dbesi0.c filter.c fft4g32.c fft4g64.c cr.c cr32.c cr64.c cr32s.c
           pffft32s.c util32s.c)
foreach(feature WITH_PFFFT HAVE_FENV_H HAVE_STDBOOL_H HAVE_STDINT_H HAVE_LRINT WITH_CR32 WITH_CR32S WITH_CR64 WITH_HI_PREC_CLOCK)
    set(${feature} ON)
endforeach()
configure_file(${sources}/libsoxr/soxr-config.h.in soxr/soxr-config.h)
target_compile_definitions(soxr PRIVATE SOXR_LIB)
target_compile_options(soxr PRIVATE -O2)
publish(. ${sources}/libsoxr/src/soxr.h)

dependency(ogg STATIC IN libogg SOURCES src/*.c)
publish(. ${sources}/libogg/include/ogg)

dependency(vorbis STATIC IN libvorbis SOURCES lib/*.c EXCEPT "barkmel|psytune|tone|vorbisfile" INCLUDE lib)
publish(. ${sources}/libvorbis/include/vorbis)

dependency(flac STATIC IN flac SOURCES src/libFLAC/*.c src/share/win_utf8_io/*.c EXCEPT ".*_intrin_.*|ogg_.*"
           INCLUDE include src/libFLAC/include
           CONFIG ${standard} HAVE_FSEEKO FLAC__NO_ASM NDEBUG "FLAC__HAS_OGG 0" "CPU_IS_BIG_ENDIAN 0" ENABLE_64_BIT_WORDS
           "PACKAGE_VERSION \"1.4.2\"")
target_compile_definitions(flac PUBLIC FLAC__NO_DLL)
publish(. ${sources}/flac/include/FLAC)

dependency(opus STATIC IN opus SOURCES src/*.c celt/*.c silk/*.c silk/float/*.c EXCEPT ".*_demo|opus_compare"
           INCLUDE . include celt silk silk/float CONFIG ${standard} OPUS_BUILD VAR_ARRAYS ENABLE_HARDENING)
publish(opus ${sources}/opus/include/)

dependency(lame STATIC IN lame SOURCES libmp3lame/*.c INCLUDE include libmp3lame
           CONFIG ${standard} HAVE_ERRNO_H HAVE_FCNTL_H LAME_LIBRARY_BUILD USE_FAST_LOG "ieee754_float32_t float")
publish(lame ${sources}/lame/include/lame.h)

# With the decoders that Linux picks, which round in their own way.
dependency(mpg123 STATIC IN mpg123/src
           SOURCES libmpg123/*.c compat/compat.c compat/compat_str.c libmpg123/*_x86_64*.S libmpg123/*_avx*.S
           EXCEPT "calctables|testcpu|lfs_.*|.*_(altivec|i386|i486|arm)" INCLUDE . compat libmpg123
           CONFIG ${standard} HAVE_STDIO_H HAVE_SYS_STAT_H HAVE_DIRENT_H HAVE_STRERROR HAVE_WINDOWS_H IEEE_FLOAT ACCURATE_ROUNDING ASMALIGN_BALIGN CCALIGN GAPLESS
           FRAME_INDEX USE_NEW_HUFFTABLE "INDEX_SIZE 1000" "SIZEOF_LONG 4" "SIZEOF_OFF_T 8" "LFS_ALIAS_BITS 64" "lfs_alias_t off_t"
           "PACKAGE_VERSION \"1.31\"")
target_compile_definitions(mpg123 PRIVATE REAL_IS_FLOAT OPT_MULTI OPT_GENERIC OPT_X86_64 OPT_AVX)
file(STRINGS ${sources}/mpg123/configure.ac API_VERSION REGEX "^API_VERSION=")
string(REGEX MATCH "[0-9]+" API_VERSION ${API_VERSION})
set(INCLUDE_STDLIB_H "#include <stdlib.h>")
set(INCLUDE_SYS_TYPE_H "#include <sys/types.h>")
set(BUILD_NO_LARGENAME 1)
configure_file(${sources}/mpg123/src/libmpg123/mpg123.h.in ${headers}/mpg123.h @ONLY)
publish(. ${sources}/mpg123/src/libmpg123/fmt123.h)

dependency(sndfile SHARED IN libsndfile SOURCES src/*.c src/ALAC/*.c src/G72x/*.c src/GSM610/*.c EXCEPT "test_.*|.*_test|new" INCLUDE src
           CONFIG ${standard} COMPILER_IS_GCC CPU_IS_LITTLE_ENDIAN "CPU_IS_BIG_ENDIAN 0" "CPU_CLIPS_NEGATIVE 0" "CPU_CLIPS_POSITIVE 0"
           OS_IS_WIN32 USE_WINDOWS_API HAVE_EXTERNAL_XIPH_LIBS HAVE_MPEG HAVE_SSIZE_T HAVE_STDBOOL_H HAVE_GMTIME HAVE_LOCALTIME
           HAVE_SYS_TIME_H HAVE_GETTIMEOFDAY "HAVE_DECL_S_IRGRP 0" "ENABLE_EXPERIMENTAL_CODE 0" "SIZEOF_LONG 4" "SIZEOF_INT64_T 8" "SIZEOF_OFF_T 8"
           "PACKAGE \"libsndfile\"" "PACKAGE_NAME \"libsndfile\"" "PACKAGE_VERSION \"1.2.0\"" "VERSION \"1.2.0\"")
target_link_libraries(sndfile PRIVATE vorbis flac opus ogg lame mpg123 shlwapi)
publish(. ${sources}/libsndfile/include/sndfile.h)

foreach(library exif soxr sndfile)
    target_link_libraries(${library} PRIVATE m)
    set_target_properties(${library} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()

# The DLLs of conda-forge go beside the command, with those that they load.
set(linked libpng16 jpeg tiff libwebp libwebpdemux libwebpmux lcms2 zlib)
set(picture_libraries libpng16 jpeg8 tiff libwebp libwebpdemux libwebpmux lcms2 zlib libsharpyuv deflate Lerc liblzma zstd
    vcruntime140 vcruntime140_1 msvcp140)
list(TRANSFORM linked REPLACE "(.+)" "${conda}/lib/\\1.lib")
list(TRANSFORM picture_libraries REPLACE "(.+)" "${conda}/bin/\\1.dll")
file(COPY ${picture_libraries} DESTINATION ${PROJECT_BINARY_DIR} FOLLOW_SYMLINK_CHAIN)
set(picture_libraries ${picture_libraries} PARENT_SCOPE)

add_library(cli_libraries INTERFACE)
target_include_directories(cli_libraries SYSTEM INTERFACE ${conda}/include)
target_link_libraries(cli_libraries INTERFACE popt jansson nifti exif soxr sndfile ${linked} gdi32)
add_library(PkgConfig::cli_libraries ALIAS cli_libraries)
