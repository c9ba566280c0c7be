# The package `diabolo`: python/diabolo, and python/extension compiled as diabolo._core.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_path(DIABOLO_DLPACK_DIR dlpack/dlpack.h REQUIRED)
pkg_check_modules(soxr REQUIRED IMPORTED_TARGET soxr)

file(GLOB extension_sources CONFIGURE_DEPENDS python/extension/*.c)
Python_add_library(diabolo_python MODULE WITH_SOABI ${extension_sources})
target_include_directories(diabolo_python SYSTEM PRIVATE ${DIABOLO_DLPACK_DIR})
# A Python without the GIL has no limited API.
if(NOT Python_SOABI MATCHES "^cpython-[0-9]+t")
    target_compile_definitions(diabolo_python PRIVATE Py_LIMITED_API=0x030A0000)
endif()
target_link_libraries(diabolo_python PRIVATE diabolo_static Python::NumPy PkgConfig::soxr)
target_link_options(diabolo_python PRIVATE LINKER:--exclude-libs,ALL)

set(package_dir ${PROJECT_BINARY_DIR}/python/diabolo)
set_target_properties(diabolo_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package_dir})

if(SKBUILD)
    install(TARGETS diabolo_python LIBRARY DESTINATION diabolo COMPONENT python)
    diabolo_install_wgpu(DESTINATION diabolo COMPONENT python)
else()
    # Links to the sources make the build folder's python/ importable, and edits take effect at once.
    file(MAKE_DIRECTORY ${package_dir})
    diabolo_link_wgpu(${package_dir})
    file(GLOB package_entries CONFIGURE_DEPENDS python/diabolo/*)
    foreach(entry ${package_entries})
        cmake_path(GET entry FILENAME name)
        if(NOT name STREQUAL "__pycache__")
            file(CREATE_LINK ${entry} ${package_dir}/${name} SYMBOLIC)
        endif()
    endforeach()
endif()
