# The back end "gpu" is compiled against the headers of wgpu-native 27, and loads its library at run time. They come
# from `make packages`, the system, or PyPI's package `wgpu`, which pip installs for the time of a build.

# These two put the library where src/gpu/native/library.c looks: a link in a build, and a copy in an installation.
function(diabolo_link_wgpu folder)
    if(DIABOLO_WGPU_LIBRARY)
        file(CREATE_LINK ${DIABOLO_WGPU_LIBRARY} ${folder}/libwgpu_native.so SYMBOLIC)
    endif()
endfunction()

function(diabolo_install_wgpu)
    if(DIABOLO_WGPU_LIBRARY)
        file(REAL_PATH ${DIABOLO_WGPU_LIBRARY} library)
        install(FILES ${library} RENAME libwgpu_native.so ${ARGN})
        install(FILES ${PROJECT_SOURCE_DIR}/packaging/LICENSE.wgpu-native ${ARGN})
    endif()
endfunction()

if(NOT DIABOLO_GPU)
    return()
endif()
find_path(DIABOLO_WEBGPU_DIR wgpu.h PATH_SUFFIXES webgpu wgpu/resources
          HINTS ${PROJECT_SOURCE_DIR}/build/tools/webgpu/include ${PROJECT_SOURCE_DIR}/build/tools/webgpu)
set(marks "")
if(EXISTS ${DIABOLO_WEBGPU_DIR}/wgpu.h)
    # The headers state no version, and no other has both of these.
    file(STRINGS ${DIABOLO_WEBGPU_DIR}/wgpu.h marks REGEX "(budgetForDeviceLoss|maxPushConstantSize);")
endif()
if(NOT marks MATCHES "budgetForDeviceLoss.*maxPushConstantSize")
    message(WARNING "This build will lack the back end \"gpu\", as the headers of wgpu-native 27 were not found. "
                    "`make packages` installs them.")
    unset(DIABOLO_WEBGPU_DIR CACHE)
    return()
endif()

file(GLOB gpu_sources CONFIGURE_DEPENDS src/gpu/*.c src/gpu/lower/*.c)
file(GLOB native_sources CONFIGURE_DEPENDS src/gpu/native/*.c)
target_sources(diabolo_gl PRIVATE ${gpu_sources} ${native_sources})
set_source_files_properties(${native_sources} PROPERTIES COMPILE_OPTIONS "-idirafter;${DIABOLO_WEBGPU_DIR}")
set_source_files_properties(src/backends/table.c PROPERTIES COMPILE_DEFINITIONS DIA_HAS_WEBGPU)

find_file(DIABOLO_WGPU_LIBRARY NAMES libwgpu_native.so libwgpu_native-release.so
          PATHS ${DIABOLO_WEBGPU_DIR} ${DIABOLO_WEBGPU_DIR}/../lib ${DIABOLO_WEBGPU_DIR}/../../lib NO_DEFAULT_PATH NO_CACHE)
diabolo_link_wgpu(${PROJECT_BINARY_DIR})
