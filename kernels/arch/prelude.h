// The keywords that each compiler spells in its own way. No standard, CUDA or HIP header is included anywhere:
// the run-time compilers have none, and hipRTC's built-in one clashes with them.
#pragma once

#if defined(CK_EMULATOR)
#define CK_DEVICE inline
#define CK_KERNEL(threads, blocks_per_unit) extern "C" __attribute__((visibility("default"))) void
#define CK_PARAMETER(type) const type&
#define CK_ASSUME(condition)
#define CK_UNROLL
#define CK_NO_UNROLL

#elif defined(__HIP__)
#define CK_DEVICE __attribute__((device, always_inline)) inline
#define CK_KERNEL(threads, blocks_per_unit)                                                         \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads))) __attribute__(( \
      amdgpu_waves_per_eu((blocks_per_unit * threads - 1) / (4 * CK_LANES) + 1))) void  // a unit has 4 SIMDs
#define CK_PARAMETER(type) const type
#define CK_ASSUME(condition) __builtin_assume(condition)
#define CK_UNROLL _Pragma("unroll")
#define CK_NO_UNROLL _Pragma("unroll 1")

#else
#define CK_DEVICE __device__ __forceinline__
#define CK_KERNEL(threads, blocks_per_unit) extern "C" __global__ __launch_bounds__(threads, blocks_per_unit) void
#if CK_GENERATION >= 70
#define CK_PARAMETER(type) const __grid_constant__ type
#else
#define CK_PARAMETER(type) const type
#endif
#define CK_ASSUME(condition) __builtin_assume(condition)
#define CK_UNROLL _Pragma("unroll")
#define CK_NO_UNROLL _Pragma("unroll 1")
#endif

#define CK_LIKELY(condition) __builtin_expect(bool(condition), 1)

// Python asserts the offset of each parameter that it packs, by name. NVRTC has no offsetof.
#if defined(CK_EMULATOR) || defined(__HIP__)
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
#define CK_ASSERT_OFFSET(field, bytes) static_assert(__builtin_offsetof(ck::Params, field) == bytes, #field)
#else
#define CK_ASSERT_OFFSET(field, bytes) static_assert(__INTADDR__(&((ck::Params*)0)->field) == bytes, #field)
#endif

// An accurate math function. Plain clang has no library of them for a GPU, and only its few builtins can be used there.
#if defined(CK_EMULATOR) || defined(CK_PLAIN_CLANG)
#define CK_LIBM(name) __builtin_##name
#else
#define CK_LIBM(name) ::name
#endif
