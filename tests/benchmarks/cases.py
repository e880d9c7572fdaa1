"""Says under which heading of docs/performance.md each benchmark is published, and with which label.

A key is the benchmark's name, without `test_`, up to any point at which it is unambiguous.
"""

SQUARE, SHALLOW = "3840×4096×4096", "16384×4096×512"

# These have a library as their peer, and make up the chart of all cases.
AGAINST_LIBRARIES = {
    "Fused GEMM": {
        "add_add_fastgelu[3840": f"add_add_fastgelu, {SQUARE}",
        "add_add_fastgelu[16384": f"add_add_fastgelu, {SHALLOW}",
        "bias_relu[3840": f"bias_relu, {SQUARE}",
        "bias_relu[16384": f"bias_relu, {SHALLOW}",
        "gated": f"A user's gated formula, {SQUARE}",
        "dequantised_int8": f"int8, scaled to f16, {SQUARE}",
    },
    "GEMM in 16 bits and int8": {
        "plain[mk,kn": f"{SQUARE}, A[m,k] B[k,n]",
        "plain[mk,nk": f"{SQUARE}, A[m,k] B[n,k]",
        "plain[km,kn": f"{SQUARE}, A[k,m] B[k,n]",
        "plain[km,nk": f"{SQUARE}, A[k,m] B[n,k]",
        "plain_bfloat16": f"{SQUARE}, bf16",
        "product[3840x4096x4096-i1": f"{SQUARE}, int8 to int32",
        "plain_8192": "8192³",
        "product[1024x1024x1024-f2": "1024³",
        "product[4095x": "4095×4097×4093",
        "product[16x": "16×4096×4096",
        "product[128x": "128×14336×4096",
        "product[256x": "256×256×65536",
        "product[1536x": "1536×1536×16384",
        "product[1733x": "1733×16869×20",
        "product[64x": "A batch of 64 of 512³",
        "product[8192x": "A batch of 8,192 of 32³",
        "composable_kernels_products": "The list ck_gemm.csv",
    },
    "GEMM in float32": {
        "float32_product[4096x4096x": "4096³",
        "float32_product[3840x": SQUARE,
        "float32_product[4096x2048x": "4096×2048×2048",
        "float32_product[1024x": "1024³",
        "float32_product[500000x": "500000×32×512",
        "symmetric[f4": "`x.T @ x`, where x is 2^20×256",
        "float32_outside": "4096³, with all of A under 10^-15",
    },
    "GEMM in float64 and complex types": {
        "product[3840x4096x4096-f8": f"f64 {SQUARE}",
        "product[100x": "f64 100×100×100000",
        "symmetric[f8": "f64 `x.T @ x`, where x is 2^20×256",
        "complex[4096x4096x4096-c8": "complex64 4096³",
        "complex[4096x4096x4096-c16": "complex128 4096³",
        "complex[4096x64x": "complex64, a batch of 4,096 of 64³",
        "complex[8192x1x": "complex64, an 8192² matrix times a vector",
        "complex[1x": "complex64, a vector times an 8192² matrix",
    },
    "Attention": {
        "attention[plain": "(4,32,4096,128)",
        "attention[causal": "(4,32,4096,128), causal",
        "attention[grouped": "(2,32/8,8192,128), causal",
        "attention[size_64": "(16,16,1024,64)",
        "attention[short": "(64,12,197,64)",
        "attention[size_256": "(4,16,4096,256)",
        "attention[softcap": "(2,32/8,8192,128), a window of 1,024 and a softcap",
        "attention[alibi": "(4,32,4096,128), causal with ALiBi",
        "attention[decoding_32": "One query: (32,32/8,8192,128)",
        "attention[decoding_1": "One query: (1,32/8,32768,128)",
        "attention[float32": "f32 (4,8,2048,64)",
    },
    "Searching and scanning": {
        "nearest[1048576x1024x64-None-f2": "The nearest of 1,024 centres for 2^20×64, f16",
        "nearest[1048576x1024x64-None-f4": "The nearest of 1,024 centres for 2^20×64",
        "nearest[10000x1000000x128-10-f2": "The 10 nearest of 10^6×128 for 10^4 queries, f16",
        "nearest[10000x1000000x128-10-f4": "The 10 nearest of 10^6×128 for 10^4 queries",
        "nearest[100x": "The 10 nearest of 10^6×128 for 100 queries",
        "kernel_sum": "A Gaussian kernel of 32768×16 times a vector",
        "cdist": "cdist 16384×16384×128",
        "topk[4096x": "The top 50 of (4096,50257)",
        "topk[64x": "The top 1,024 of (64,2^20)",
        "cumsum[268435456": "cumsum 2^28",
        "cumsum[16384x16384-0": "cumsum 16384², axis 0",
        "cumsum[16384x16384-1": "cumsum 16384², axis 1",
        "logsumexp": "logsumexp bf16 (8192,128256)",
        "segment_sum[even": "segment_sum of 2^20×128 into 1,024",
        "segment_sum[skewed": "The same, where one label has nine tenths of the rows",
        "group_norm": "group_norm with SiLU, f16 (32,64,64,320), 32 groups",
    },
    "Whole programs": {
        "kmeans[port": "k-means of 10^6×128 in f32: 1,024 centres, 10 rounds",
        "neighbours": "The 10 nearest of 200000×128 in f32, for 10^4 queries",
        "rbf[port": "An RBF kernel matrix of 32768×16 in f32, times a vector",
        "pca[port": "PCA of 500000×512 in f32, to 32 components",
        "gpt2[prefill": "GPT-2 small in f16: a prefill of 8×1,024",
        "gpt2[decoding": "32 steps of decoding after it",
        "gpt2[graph": "The same steps, replayed as one graph",
        "training": "A training step of 3 layers with Adam in f32: batch 4,096, width 2,048",
        "heat": "50 steps of a 5-point stencil, 4096² in f32",
        "edges": "A Gaussian blur, the Sobel magnitude and a rescaling, 4096² in f32",
    },
    "Fused functions": {
        "fused_formula[plain": "A formula of three f32 16384² arrays",
        "fused_formula[transposed": "The same, with one of them transposed",
        "host_time_of_a_fused_formula": "The host's time for it, on 64²",
        "fused_layer_norm_gradients": "Layer norm's three gradients, f16 (32768,4096)",
        "fused_cross_entropy": "Cross-entropy, bf16 (8192,128256)",
        "fused_gravity": "The forces between 16,384 bodies, f32",
        "first_fused_call": "The first call of ten kernels, with empty caches",
        "kmeans[fused": "k-means, in plain NumPy",
        "rbf[fused": "The RBF kernel matrix, in plain NumPy",
        "pca[fused": "PCA, in plain NumPy",
    },
    "einsum": {
        f"einsum[{case}-{dtype}": f"{name} {label}"
        for case, label in {
            "merged": "`abcd,cdef->abef`",
            "interleaved": "`abcd,aebf->dfce`",
            "scores": "`bhqd,bhkd->bhqk`, b=h=16, q=k=1024",
            "mttkrp": "`ijk,jr,kr->ir`, i=j=k=512",
        }.items()
        for dtype, name in (("f2", "f16"), ("f4", "f32"), ("f8", "f64"))
    },
    "Convolution": {
        **{
            f"layer[128x{sizes}x1-{kind}": f"{label}, {kind}"
            for sizes, label in {
                "3x224x64x7x2": "C=3 K=64 224², 7×7, stride 2",
                "64x56x64x3x1": "C=K=64 56², 3×3",
                "256x14x256x3x1": "C=K=256 14², 3×3",
                "512x7x512x3x1": "C=K=512 7², 3×3",
            }.items()
            for kind in ("forward", "backward")
        },
        "layer[128x256x56x256x3x1x256": "Depthwise C=256 56², 3×3",
        "layer[128x128x56x128x3x1x32": "32 groups, C=K=128 56², 3×3",
        "float32_layer": "f32 C=K=256 14², 3×3",
        "resnet_layers[bias_relu": "ResNet-50's layers, bias_relu",
        "resnet_layers[bias_add_relu": "ResNet-50's layers, bias_add_relu",
        "resnet_layers[backward": "ResNet-50's layers, backward",
        "resnet_weights": "ResNet-50's layers, the weights' gradient",
        "whole_resnet": "ResNet-50, the whole network",
        "other_ranks[3d": "8 volumes, C=K=64 32×56², 3³",
        "other_ranks[1d": "32 signals, C=K=512 3,000 long, 3 taps, channels first",
    },
    "Image filters": {
        "correlate[5": "correlate, 5×5",
        "correlate[15": "correlate, 15×15",
        "gaussian_filter": "gaussian_filter, sigma 2",
    },
    "Reductions": {
        "reduction[vector_norm": "2-norm f16 (64,320,80,4,128), axes 3,4",
        "reduction[sum-f4-268435456": "sum f32 2^28",
        "reduction[sum-f4-16384x16384-1": "sum f32 16384², axis 1",
        "reduction[sum-f4-16384x16384-0": "sum f32 16384², axis 0",
        "reduction[sum-f4-67108864x3-0": "sum f32 (2^26,3), axis 0",
        "reduction[sum-f4-67108864x3-1": "sum f32 (2^26,3), axis 1",
        "reduction[mean": "mean f16 (256,56,56,256), axes 0,1,2",
        "reduction[max": "max f16 (64,4,280,4096), axes 0,2",
        "reduction[argmax-f2": "argmax f16 (4096,50257), axis 1",
        "reduction[argmax-f4": "argmax f32 16384², axis 0",
        "composable_kernels_reductions[sum": "The list ck_reduce.csv, f16 sum",
        "composable_kernels_reductions[max": "The list ck_reduce.csv, f16 max with indices",
    },
    "Pooling and copies": {
        "pooling[max": "max pool (128,112,112,64)",
        "pooling[avg": "avg pool (128,71,71,192)",
        "permutation[16384x": "transpose 16384²",
        "permutation[256x": "(256,256,56,56) to NHWC",
        "permutation[512x": "(512,224,224,3) to NCHW",
    },
    "Softmax and norms": {
        **{f"short_rows[{op}-1048576": f"{op} (2^20,128)" for op in ("softmax", "layer_norm", "rms_norm")},
        "short_rows[softmax-541200": "softmax (541200,31)",
    },
    "Awkward shapes": {
        "awkward[small_groups_backward": "The gradient of 32 groups, C=K=128 56², 3×3",
        "awkward[small_groups_nchw": "32 groups, C=K=128 56², 3×3, NCHW",
        "awkward[depthwise_7x7": "Depthwise C=96 56², 7×7",
        "awkward[nchw_3x3": "C=K=256 14², 3×3, NCHW",
        "awkward[nchw_1x1_backward": "The gradient of 21 images, C=64 K=112 76×64, 1×1, NCHW",
        "awkward[nchw_1x1_f32": "f32, 64 images, C=64 K=256 56², 1×1, NCHW",
        "awkward[patches_backward": "The gradient of 64 images, C=3 K=768 224², 32×32, stride 32",
        "awkward[softmax_of_3": "softmax (5592405,3)",
        "awkward[softmax_of_4097": "softmax (32768,4097)",
        "awkward[layer_norm_of_4097": "layer_norm (32768,4097)",
        "awkward[variance": "var (2489,5,494), axis 1",
        "awkward[odd_copy": "(510,33,747) to the order (1,0,2)",
    },
    "Host time": {
        "host_time_of_matmul": "matmul",
        "host_time_with_an_epilogue": "matmul with bias_relu",
        "host_time_with_a_users_formula": "matmul with a user's formula of an array and a scalar",
        "host_time_of_layer_norm": "layer_norm with a weight and a bias",
        "host_time_of_softmax": "softmax with a scale and a mask as `pre`",
        "host_time_on_pytorchs_tensors": "matmul of PyTorch's tensors, from another stream",
        "host_time_of_sum": "sum, in f32",
    },
    "A new shape": {
        "host_time_of_a_new_shape[growing": "matmul, as M grows from 200, N=K=768",
        "host_time_of_a_new_shape[unrelated": "matmul of random sizes up to 4,000",
    },
}

# These compare with a kernel that only moves the data, or time an instance that no call gets by default.
OTHER_COMPARISONS = {
    "Against memory bandwidth": {
        "copy_of_1_gib": "copyto, 1 GiB",
        "sum_of_1_gib": "sum f32, 1 GiB",
        **{
            f"long_rows[{shape.replace(',', 'x')}-{op}": f"{op} f16 ({shape})"
            for shape in ("32768,4096", "2048,131072")
            for op in ("softmax", "layer_norm", "rms_norm")
        },
    },
    "Written out in NumPy": {
        "written_out[softmax": "softmax f16 (32768,4096)",
        "written_out[layer_norm": "layer_norm f16 (32768,4096)",
        "written_out[bias_relu": f"bias_relu, {SQUARE}",
    },
    "Without wgmma": {
        "portable_kernel": f"The mma.sync kernel, {SQUARE}",
        "portable_attention": "Attention on mma.sync, (4,32,4096,128)",
    },
}

# These have no peer. Each row is a label, and a format for the figures that the benchmark records.
SINGLE_FIGURES = {
    "Error in float32": {
        "error_in_float32": (
            "4096³; `x.T @ x`, where x is 500000×256",
            "{square:.1e}; {long:.1e}, where cuBLAS has {cublas_square:.1e}; {cublas_long:.1e}",
        )
    },
    "A new shape in other functions": {
        "new_shapes_of_other_functions": (
            "sum; softmax; layer_norm; copyto; max_pool2d; conv2d",
            "{sum:,.0f}; {softmax:,.0f}; {layer_norm:,.0f}; {copyto:.0f}; {max_pool2d:.0f}; {conv2d:,.0f} µs",
        ),
        "new_shapes_that_take_several_kernels": (
            "At random sizes: matmul of unaligned operands; sum along a middle axis. A gradient at stride 2",
            "{unaligned:,.0f}; {sum:,.0f}. {gradient:,.0f} µs",
        ),
        "planning_a_gradient": ("The gradient of a 32×32 filter at stride 32", "{milliseconds:.1f} ms"),
    },
    "Further kernels": {"host_time_of_further": ("The host's time for each further kernel", "{each:.1f} µs")},
    "Start-up": {
        "import": ("`import ckcupy`, after NumPy and CuPy", "{seconds:.3f} s"),
        "first_call": (
            "The first fused GEMM, with an empty cache; in a second process",
            "{first_seconds:.2f} s; {second_seconds:.2f} s",
        ),
    },
    "The default instance": {
        "choice_on_random_shapes": (
            "Its time ÷ the best instance's: geometric mean; worst",
            "{geometric_mean:.3f}; {worst:.2f}",
        )
    },
}
