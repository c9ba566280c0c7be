# `cpack` makes one Debian package of all that is installed, but for the MPI part.
file(WRITE ${PROJECT_BINARY_DIR}/triggers "activate-noawait ldconfig\n")

# `make deb` gathers the licences.
install(FILES LICENSE TYPE DOC RENAME copyright COMPONENT deb EXCLUDE_FROM_ALL)
install(DIRECTORY ${PROJECT_BINARY_DIR}/dist/licences TYPE DOC COMPONENT deb EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The diabolo maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "runs and trains vision and audio networks from ONNX files")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The command, the C library, its headers and the manual.")
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libegl1, libvulkan1, mesa-vulkan-drivers | vulkan-icd, libprotobuf-c-dev, libjansson-dev")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/triggers)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL Unspecified deb)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_STRIP_FILES ON)
include(CPack)
