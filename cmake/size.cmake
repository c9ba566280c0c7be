# What is compiled for size: all that runs once for each file, layer or example, and not for each plan or element.
set(warm
    "runtime/" "tiling/run" "volume/(results|windows)" "quantise/(observe|patches|rounding)"
    "image/(from_tensor|to_tensor|sampler|results|mask_draw|matte|range|transparency|sources)"
    "sound/(alignment|frames|pcm|source|stream|stream_outputs|waveform)\\.c"
    "train/(average|batches|exchange|fake_quantise|reinitialize|statistics|tape|values|loss/targets)"
    "data/(arrays|augmentation|batch|levels|mask_|pictures|score_|spots|tally|warp)")
list(JOIN warm "|" warm)
set(cold_sources ${model_sources})
list(FILTER cold_sources EXCLUDE REGEX "/src/(${warm})[^/]*$")
file(GLOB gradient_rules src/ops/gradients/*.c)
list(APPEND cold_sources ${gradient_rules})

# A build without training is meant to be small, so planning gives way too, and so do the portable kernels
# where a processor with better ones is the rule.
if(NOT DIABOLO_TRAINING)
    file(GLOB_RECURSE planning_sources src/graph/*.c src/ops/*.c src/passes/*.c src/runtime/*.c src/cpu/*_plan.c src/cpu/lower/*.c
         src/cpu/compile.c src/cpu/lowering.c src/cpu/band_costs.c)
    list(APPEND cold_sources ${planning_sources})
    if(NOT instruction_sets STREQUAL portable)
        target_compile_definitions(diabolo_portable PRIVATE DIA_COMPACT_KERNELS)
        target_compile_options(diabolo_portable PRIVATE -Os)
    endif()
    include(CheckLinkerFlag)
    check_linker_flag(C LINKER:--fatal-warnings,-z,pack-relative-relocs DIABOLO_PACKS_RELOCATIONS)
    add_link_options($<$<BOOL:${DIABOLO_PACKS_RELOCATIONS}>:LINKER:-z,pack-relative-relocs>)
endif()
set_property(SOURCE ${cold_sources} APPEND PROPERTY COMPILE_OPTIONS -Os)
